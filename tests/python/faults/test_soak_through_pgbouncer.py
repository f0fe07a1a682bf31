from agents import PgBouncer
from faults.chaos import DECK, Chaos, server


def test_the_ledger_holds_through_a_pooler_in_transaction_mode(tmp_path):
    with (
        server() as cluster,
        PgBouncer(cluster, pool_size=30) as pooler,
        Chaos(tmp_path, pooler.dsn("app"), cluster) as chaos,
    ):
        chaos.strike(2 * len(DECK))
        chaos.strike_until_hurt()
        chaos.settle()
        chaos.check_executions()
