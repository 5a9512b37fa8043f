"""How strange a value is that has never come before, by how often such values come."""

import math

from stream_cluster.compiled import inline

SOME_TEXT = 2.0**52  # the code of any free text, which is judged by its pattern instead
EVENTS_FOR_A_FIRST = 500  # a new value is strange if they have been rarer than this

_LONGEST_MEMORY = 4000  # events


@inline
def share_kept(seen: float) -> float:
    """By which each event fades the counts. The first values, which are all new, soon go."""
    return 1 - 1 / min(1 + seen / 4, _LONGEST_MEMORY)


@inline
def surprise_at_a_first(recent_events: float, recent_firsts: float) -> float:
    """Good and Turing: the chance of a new value is the share of recent events that had one."""
    # One is forgiven, so that a first fault does not hide a second.
    ratio = recent_events / max(recent_firsts - 1, 0.05) / EVENTS_FOR_A_FIRST
    return 1 + math.log(ratio) if ratio > 1 else ratio
