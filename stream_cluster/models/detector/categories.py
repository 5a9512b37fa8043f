"""One categorical feature: a value never seen before, or a rush of rare ones."""

import math
from typing import Any

from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import bits_of
from stream_cluster.models.detector import evidence as found
from stream_cluster.models.detector.evidence import record, weigh
from stream_cluster.models.detector.runs import judge_run, learn_run
from stream_cluster.models.detector.state import CATEGORY_SETS, CATEGORY_WAYS, Stream
from stream_cluster.models.detector.view import has_band, learn
from stream_cluster.models.firsts import SOME_TEXT, share_kept, surprise_at_a_first

_HALVED_AT = 1 << 16  # events, so that counts follow the stream
_RARE = 1 / 50  # a share of the events
_WINDOW = 16
_LEAST_RISE = 0.4  # A rush lifts the share of rare values this far above its usual peaks...
_TAILS = 5  # ...and by this many times their spread.


@kernel
def judge_category(stream: Stream, category: Any, code: float, is_next: bool) -> None:
    evidence = stream.evidence[category.column]
    found.clear(evidence, code)
    if math.isnan(code):
        if is_next:
            judge_run(category.empty, evidence, stream.threshold, found.EMPTY, math.nan)
        return
    if code == SOME_TEXT:
        return
    slot = _find(category, code)
    if slot == NONE:
        score = surprise_at_a_first(category.recent_events, category.recent_firsts)
        if weigh(evidence, score, stream.threshold, found.NEW):
            record(evidence, code, category.commonest, category.rarities.seen)
    elif is_next and _is_rare(category, slot) and has_band(category.rarities):
        usual = category.rarities.above
        limit = max(_TAILS * (usual.edge - usual.typical), _LEAST_RISE)
        score = (_next_rarity(category, True) - usual.edge) / limit
        if weigh(evidence, score, stream.threshold, found.RARE):
            record(evidence, code, category.commonest, _WINDOW)


@kernel
def learn_category(category: Any, code: float) -> None:
    learn_run(category.empty, math.isnan(code))
    if math.isnan(code) or code == SOME_TEXT:
        return
    kept, slot = share_kept(category.rarities.seen), _find(category, code)
    category.recent_events = kept * category.recent_events + 1
    category.recent_firsts = kept * category.recent_firsts + (slot == NONE)
    if slot == NONE:
        slot = _rarest_of_set(category, code)
        category.codes[slot], category.counts[slot] = code, 0.0
    category.counts[slot] += 1
    if category.counts[slot] > category.most:
        category.commonest, category.most = code, category.counts[slot]
    category.rarity = _next_rarity(category, _is_rare(category, slot))
    learn(category.rarities, category.rarity, 0)
    category.total += 1
    if category.total >= _HALVED_AT:
        category.total, category.most = category.total / 2, category.most / 2
        for other in range(len(category.counts)):
            category.counts[other] /= 2


@inline
def _is_rare(category: Any, slot: int) -> bool:
    return bool(category.counts[slot] < _RARE * category.total)


@inline
def _next_rarity(category: Any, is_rare: bool) -> float:
    return float(category.rarity + (is_rare - category.rarity) / _WINDOW)


@inline
def _first_of_set(code: float) -> int:
    """A code can lie only in one small set of slots, as in a processor's cache."""
    mixed = (bits_of(code + 0.0) * 0x2545F4914F6CDD1D) >> 57  # Adding zero turns -0.0 into 0.0.
    return int(mixed & (CATEGORY_SETS - 1)) * CATEGORY_WAYS


@inline
def _find(category: Any, code: float) -> int:
    first = _first_of_set(code)
    for slot in range(first, first + CATEGORY_WAYS):
        if category.codes[slot] == code and category.counts[slot] > 0:
            return slot
    return NONE


@inline
def _rarest_of_set(category: Any, code: float) -> int:
    first = rarest = _first_of_set(code)
    for slot in range(first, first + CATEGORY_WAYS):
        if category.counts[slot] < category.counts[rarest]:
            rarest = slot
    return rarest
