"""The merge, with fetches of any size that arrive in any order."""

import heapq

import numpy as np
import pytest

from stream_cluster.kafka.client import Fetched
from stream_cluster.kafka.merge import PartitionBuffer, release
from stream_cluster.kafka.messages import Messages


def merged(times, random):
    """The partition and offset of each record, given the times in each partition."""
    logs, order = {}, []
    for number, own in enumerate(times):
        offsets = np.arange(len(own))
        logs[number] = Messages.of(Fetched(number, offsets, offsets, None, [b"{}"] * len(own), []))
        logs[number].times[:] = own
    buffers = {number: PartitionBuffer(0, len(log)) for number, log in logs.items()}
    while behind := [number for number, one in buffers.items() if one.is_behind]:
        one = buffers[number := random.choice(behind)]
        one.add(fetched := logs[number][one.fetched : one.fetched + random.integers(1, 8)])
        one.fetched += len(fetched)
        if out := release(buffers):
            order += zip(out.partitions.tolist(), out.offsets.tolist(), strict=True)
    return order


def rising_times(random):
    return [np.cumsum(random.integers(0, 4, count)) + 0.0 for count in random.integers(5, 30, 4)]


def by_time(times):
    rows = ([(time, n, at) for at, time in enumerate(own)] for n, own in enumerate(times))
    return [(n, at) for _, n, at in heapq.merge(*rows)]


@pytest.mark.parametrize("seed", range(20))
def test_partitions_that_are_in_order_are_merged_by_time(seed):
    times = rising_times(random := np.random.default_rng(seed))
    assert merged(times, random) == by_time(times)


@pytest.mark.parametrize("seed", range(30))
def test_the_order_does_not_depend_on_the_fetches(seed):
    random = np.random.default_rng(seed)
    steps = [-50, -1, 0, 1, 2, 50]
    times = [np.cumsum(random.choice(steps, count)) + 0.0 for count in random.integers(0, 30, 4)]
    for own in times:
        own[random.random(len(own)) < 0.2] = np.nan
    order = merged(times, random)
    assert order == merged(times, random)
    for number, own in enumerate(times):
        assert [at for n, at in order if n == number] == list(range(len(own)))


@pytest.mark.parametrize("error", [0.5, 5, 3600, 1e9, -1000, np.nan])
def test_one_wrong_time_moves_no_other_record(error):
    for seed in range(20):
        times = rising_times(random := np.random.default_rng(seed))
        expected = by_time(times)
        # A second record that is far behind cannot be told from a first that is far ahead.
        wrong = (1, int(random.integers(2 if error < 0 else 0, len(times[1]))))
        times[1][wrong[1]] += error
        found = merged(times, random)
        assert [at for at in found if at != wrong] == [at for at in expected if at != wrong]


@pytest.mark.parametrize("in_a_row", [1, 2, 5])
def test_a_host_whose_clock_is_ahead_holds_up_no_other_in_its_partition(in_a_row):
    times = [np.arange(192.0), np.arange(192.0)]
    expected, is_wrong = by_time(times), np.arange(192) % 16 < in_a_row
    times[1][is_wrong] += 3600
    found = merged(times, np.random.default_rng(0))
    right = [[at for at in one if not (at[0] and is_wrong[at[1]])] for one in (found, expected)]
    assert right[0] == right[1]
