"""Ticks enqueue exactly what the preview lists."""

from datetime import datetime
from random import Random

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from schedules import strategies
from schedules.asking import assume_it_fires, instants, occurrences
from schedules.oracle import DAY, SECOND, UTC
from support import value

MOST = 2500


def set_clock(db, instant):
    db.execute("SELECT set_config('recurring.now', %s, true)", [instant.isoformat()])


@settings(max_examples=40)
@given(strategies.schedules, st.sampled_from(strategies.CHANGES), st.integers().map(Random))
def test_a_year_of_ticks(db, text, place, random):
    zone, year = place
    start, end = datetime(year, 1, 1, tzinfo=UTC), datetime(year + 1, 1, 1, tzinfo=UTC)
    assume_it_fires(db, text)
    expected = [at for at in occurrences(db, text, start - SECOND, MOST, zone, start) if at <= end]
    assume(0 < len(expected) < MOST)

    # Now and then, on an occurrence or just before it, and closely around each change of the clocks.
    moments = {end, *(start + random.random() * 365 * DAY for _ in range(12))}
    moments |= {at - random.choice([0, 1e-6]) * SECOND for at in random.choices(expected, k=8)}
    moments |= {at + n * 1800 * SECOND for at in strategies.clock_changes(zone, year) for n in range(-3, 4)}

    with db.transaction(force_rollback=True):
        db.execute("SELECT recurring.configure('test_clock', 'on')")
        set_clock(db, start - DAY)
        db.execute(
            "SELECT recurring.schedule('job', %s, 'SELECT 1', time_zone => %s, start_at => %s,"
            " missed => 'all', overlap => 'allow')",
            [text, zone, start],
        )
        enqueued = 0
        for moment in sorted(moments):
            set_clock(db, moment)
            enqueued += value(db, "SELECT recurring.tick()")
            assert enqueued == sum(at <= moment for at in expected)
        assert instants(db, "SELECT scheduled_for FROM recurring.runs ORDER BY 1") == expected
