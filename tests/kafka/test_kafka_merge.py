"""The merge against `heapq.merge`, with fetches of any size that arrive in any order."""

import heapq

import numpy as np
import pytest

from stream_cluster.kafka.merge import PartitionBuffer, release
from stream_cluster.kafka.messages import Messages


@pytest.mark.parametrize("seed", range(100))
def test_the_order_does_not_depend_on_the_fetches(seed):
    random = np.random.default_rng(seed)
    logs = {}
    for number, count in enumerate(random.integers(0, 30, 4)):
        times = np.cumsum(random.integers(-1, 3, count)).astype(float)  # with ties and steps back
        offsets, blank = np.arange(count), np.full(count, b"{}", object)
        logs[number] = Messages(np.full(count, number), offsets, offsets, blank, blank, times)
    partitions = {number: PartitionBuffer(0, len(log)) for number, log in logs.items()}

    merged = []
    while behind := [number for number, one in partitions.items() if one.is_behind]:
        one = partitions[number := random.choice(behind)]
        one.add(logs[number][one.fetched : one.fetched + random.integers(1, 8)])
        if out := release(partitions):
            merged += zip(out.times, out.partitions, out.offsets, strict=True)

    rows = (zip(log.times, log.partitions, log.offsets, strict=True) for log in logs.values())
    assert merged == list(heapq.merge(*rows))
