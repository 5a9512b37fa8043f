"""Bringing the clocks, keys and buckets of format version 2 up to date."""

from typing import Any

import numpy as np

Tree = dict[str, Any]

_VOTERS = 7


def upgrade_times(stages: Tree) -> None:
    if key_clocks := stages.get("key_clocks"):
        key_clocks["rows"] = _clocks(key_clocks["rows"])
    if stream := stages.get("stream_clock"):
        stream["clock"] = _clocks(stream["clock"])[0]
        stream |= _voters(stream["clock"], key_clocks)
    if keys := stages.get("keys"):
        seen = keys.pop("last_seen") - keys.pop("put_back")
        if keys["now"] is None:
            seen = np.full(len(keys["keys"]), np.inf)
        keys["times"] = np.column_stack([seen, np.full(len(seen), np.nan), np.zeros(len(seen))])
        keys["events"] = keys.pop("now") or 0
    if "buckets" in stages:
        stages["buckets"]["offset"] = 0.0  # Days began at midnight in UTC.
    for timeline in stages.get("buckets", {}).get("timelines", ()):
        buckets, (last_filled, filled, lag) = timeline[2], timeline[4:7]
        records = filled + sum(bucket[3] for bucket in buckets)  # at the least
        timeline[6:8] = [records, lag, last_filled + lag, False]
        timeline[2] = [[*bucket[:3], bucket[0] + lag, *bucket[3:], 0, {}] for bucket in buckets]


def _clocks(old: np.ndarray) -> np.ndarray:
    """A clock kept the latest record's time only if it doubted it."""
    now, support, doubted = old[:, :3].T
    latest, unused = np.where(np.isnan(doubted), now, doubted), np.zeros(len(old))
    return np.column_stack([now, support, latest, unused, unused, old[:, 4:22]])


def _voters(stream: np.ndarray, key_clocks: Tree | None) -> Tree:
    """The keys whose clocks are nearest to the stream's get the seats."""
    voters, seated = np.zeros((_VOTERS, len(stream) + 5)), [None] * _VOTERS
    if key_clocks:
        now, clocks = stream[0], key_clocks["rows"]
        for seat, row in enumerate(np.argsort(np.abs(clocks[:, 0] - now))[:_VOTERS]):
            clock, turn = clocks[row], _VOTERS - seat
            voters[seat] = [*clock, turn, now, turn, clock[5], min(clock[0], now)]
            seated[seat] = key_clocks["keys"][row]
    return {"voters": voters, "seated": seated}
