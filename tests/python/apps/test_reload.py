"""agent --reload."""

import psutil

from agents import enqueue, finished, gone

CODE = """
from pg_recurring import App

app = App("shop")

@app.task
def {}():
    return {!r}
"""


def test_it_follows_the_code_also_past_a_mistake(agents, db, tmp_path):
    (code := tmp_path / "jobs.py").write_text(CODE.format("greet", "hello"))
    agent = agents.start("--app=jobs:app", "--reload")
    try:
        assert finished(db, enqueue(db, handler="greet")).result == "hello"
        code.write_text("def broken(")
        agent.wait_for_log("SyntaxError")
        code.write_text(CODE.format("part", "goodbye"))
        assert finished(db, enqueue(db, handler="part")).result == "goodbye"
    finally:
        children = psutil.Process(agent.pid).children()
        status = agent.stop()
    assert status == 0
    assert [gone(child.pid) for child in children] == [True]
