"""The seeded fault test. SOAK_FAULTS is the number of faults, and SOAK_SEED chooses them."""

import os

from faults.chaos import DECK, Chaos, server

FAULTS = int(os.environ.get("SOAK_FAULTS", 2 * len(DECK)))


def test_the_ledger_holds_through_faults(tmp_path):
    with server() as cluster, Chaos(tmp_path, cluster.dsn("app", "app"), cluster) as chaos:
        chaos.strike(FAULTS)
        chaos.strike_until_hurt()
        chaos.settle()
        chaos.check_executions()
