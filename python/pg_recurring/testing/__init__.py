"""Testing jobs with no agent. Everything here works on the connection that the test gives it, and never on another.

daily_report(make_run(args={"region": "north"}))

with InlineAgent(conn, app, start=midnight) as agent:
    [run] = agent.run_due(seven_o_clock)
"""

from pg_recurring.current import working_for
from pg_recurring.testing.database import reset
from pg_recurring.testing.inline_agent import InlineAgent
from pg_recurring.testing.runs import make_run

__all__ = ["InlineAgent", "make_run", "reset", "working_for"]
