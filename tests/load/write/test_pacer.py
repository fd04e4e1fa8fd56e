"""The schedule that keeps each partition under the 1,000 write units a second that Keyspaces allows."""

import numpy as np
import pytest

from migrate.load.write.pacer import PartitionPacer

NOW = 5000.0


def delays(pacer, partitions, units, now=NOW):
    """Seconds from `now` until each write may go."""
    due = pacer.schedule(np.array(partitions, np.uint64), np.full(len(partitions), units), now)
    return np.maximum(due - now, 0)


def test_writes_to_different_partitions_never_wait():
    assert not delays(PartitionPacer(), range(5000), 900).any()


@pytest.mark.parametrize("units", [1, 7, 100])
def test_one_partition_is_written_at_just_under_its_limit(units):
    count = 10_000 // units
    waits = delays(PartitionPacer(), [7] * count, units)
    waiting = waits[waits > 0]
    assert 950 < units * (len(waiting) - 1) / (waiting[-1] - waiting[0]) <= 1000
    assert 0 < units * (waits == 0).sum() <= 250 + units  # a quarter of a second's worth goes at once


def test_a_busy_partition_delays_only_its_own_later_writes():
    pacer = PartitionPacer()
    last = delays(pacer, [7] * 3000, 1)[-1]
    other, same = delays(pacer, [8, 7], 1)
    assert other == 0 and same > last > 2


def test_two_partitions_are_written_side_by_side():
    waits = delays(PartitionPacer(), [9, 3] * 2000, 1)
    alone = delays(PartitionPacer(), [9] * 2000, 1)
    assert waits[0::2] == pytest.approx(alone, abs=1e-6) and waits[1::2] == pytest.approx(alone, abs=1e-6)


def test_idle_time_is_not_saved_up_for_a_larger_burst():
    pacer = PartitionPacer()
    first = delays(pacer, [7] * 2000, 1)
    assert delays(pacer, [7] * 2000, 1, NOW + 3600) == pytest.approx(first, abs=1e-6)


def test_many_short_waits_of_one_partition_make_a_long_one():
    pacer = PartitionPacer()
    assert [pacer.has_held_long(partition, 0.4) for partition in (1, 2, 1, 3, 1)] == [False] * 4 + [True]
