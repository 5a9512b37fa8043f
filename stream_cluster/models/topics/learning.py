"""Online k-means with a radius in place of k.

An event joins the nearest topic whose cosine with it reaches the *similarity*, or else starts one.
Two topics merge when their own cosine reaches a higher bar. A new story that resembles
an old topic would slowly take it over, so a member that fits badly is held apart as the topic's
stray. If the next one sides with it, and the two are unlike the topic, they start their own.
A few old members are too little to tell by, so a burst that outnumbers them is born anew.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.compiled import NONE, Struct, entry, kernel
from stream_cluster.models.topics import dense, sparse
from stream_cluster.models.topics.state import (
    EVENT,
    State,
    clear,
    compare,
    cosine,
    measure,
    pour,
    publish,
    scale,
    stray_of,
    sum_of,
)

BORN, MERGED, DIED = range(3)
JOINED, STRAYED, PAIRED = range(3)  # An event goes to a sum, becomes a stray, or takes one along.

# An automatic similarity is a multiple of the usual cosine between unrelated things, within bounds.
_MULTIPLE = 7
_FOR_WORDS, _FOR_EMBEDDINGS = (0.08, 0.23), (0.33, 0.52)
_UNRELATED = 0.5  # of the similarity: a lower cosine is by chance
FIRST_BACKGROUND = 0.06**2
_MEMORY = 10_000  # events that the background follows

_MERGING_POWER = 1 / 3  # of the similarity is the cosine at which topics merge
_FITTING = 1 / 4  # A member fits well from this far along, between those two...
_SLACK = 0.3  # ...unless that is further than this below the other members.
_PULL = 0.03  # added to a topic's merit for each factor e in its size
_SIDING = 0.2  # An event sides with a stray that is nearer than the topic by this share.
_FEW, _SHORTEST_BURST = 8, 3  # members
_QUICK = 0.05  # of the usual gap between a topic's members
_LEAST_SIZE = 0.25  # of a topic that fades
_TINY = 1e-9  # Rounding must not leave a living topic with the size zero.

VERDICT = np.dtype(
    [
        ("label", "i8"),
        ("nearest", "i8"),  # the topic that it was compared with
        ("role", "i8"),
        ("size", "f8"),  # of its topic
        ("cosine", "f8"),
        ("needed", "f8"),  # the cosine below which it starts a topic
    ]
)
CHANGE = np.dtype([("kind", "i8"), ("topic", "i8"), ("other", "i8"), ("event", "i8")])


class Arrivals(NamedTuple):
    """Either vectors, or the numbers of each text's words, end to end."""

    vectors: Any  # float32 or float64
    words: Ints
    bounds: Ints


class Results(Struct):
    verdicts: Annotated[Any, VERDICT]
    changes: Annotated[Any, CHANGE]
    change_count: int


@entry
def learn(state: State, events: Arrivals, times: Floats, start: int, results: Results) -> int:
    """Returns the row that it reached, which is short of the end if it needs room for a topic."""
    for row in range(start, len(results.verdicts)):
        if state.used == len(state.topics) and state.used < state.most_topics:
            return row
        time = times[row] if len(times) else math.nan
        state.now = max(state.now, time) if state.is_timed else state.events
        if state.half_life and state.now > state.next_death:
            _remove_faded(state, results)
        _read(state, events, row, True)
        _learn_event(state, time, results.verdicts[row], results)
        if not state.of_words:  # A large topic's events weigh less, or a burst would be the mean.
            dense.add_to_mean(state.dense, 1 / math.sqrt(results.verdicts[row].size))
        state.events += 1
    return len(results.verdicts)


@entry
def judge(state: State, events: Arrivals, results: Results) -> None:
    for row in range(len(results.verdicts)):
        _read(state, events, row, False)
        _find_nearest(state, results.verdicts[row])
        clear(state, EVENT)


@entry
def similarity_of(state: State) -> float:
    if state.similarity:
        return state.similarity
    least, most = _FOR_WORDS if state.of_words else _FOR_EMBEDDINGS
    return min(max(_MULTIPLE * math.sqrt(state.background), least), most)


@kernel
def _read(state: State, events: Arrivals, row: int, learns: bool) -> None:
    if state.of_words:
        words = events.words[events.bounds[row] : events.bounds[row + 1]]
        sparse.read(state.sparse, EVENT, words, state.events, learns)
    else:
        dense.read(state.dense, EVENT, events.vectors, row)
    compare(state)


@kernel
def _find_nearest(state: State, verdict: Any) -> tuple[int, int]:
    """The two likeliest topics among those that are similar enough, or `NONE`."""
    needed, highest = similarity_of(state), 0.0
    best, second, best_merit, second_merit = NONE, NONE, -math.inf, -math.inf
    verdict.nearest = NONE
    for topic in range(state.used):
        own = state.cosines[topic]
        if own > highest:
            highest, verdict.nearest = own, state.topics[topic].id
        if own >= needed:
            merit = _merit(state, topic)
            if merit > best_merit:
                best, second, best_merit, second_merit = topic, best, merit, best_merit
            elif merit > second_merit:
                second, second_merit = topic, merit
    verdict.label, verdict.cosine, verdict.needed = NONE, min(highest, 1.0), needed
    if best != NONE:
        verdict.label = verdict.nearest = state.topics[best].id
    return best, second


@kernel
def _merit(state: State, topic: int) -> float:
    """A large topic is likelier than a small one, and a tight one than a broad one."""
    pull = _PULL * math.log(max(_size_now(state, topic), 1.0))
    return float(state.cosines[topic] * math.sqrt(_tightness(state, topic)) + pull)


@kernel
def _tightness(state: State, topic: int) -> float:
    """The members' mean cosine with the topic."""
    own, length = state.topics[topic], state.lengths[sum_of(topic)]
    return float(length / max(own.size - own.stray_size, length))


@kernel
def _learn_event(state: State, time: float, verdict: Any, results: Results) -> None:
    topic, second = _find_nearest(state, verdict)
    _note_background(state, verdict.needed)
    merging = verdict.needed**_MERGING_POWER
    fitting = verdict.needed + _FITTING * (merging - verdict.needed)
    verdict.role, weight = JOINED, 1.0
    if topic != NONE:
        own, fit = state.topics[topic], state.cosines[topic]
        _fade(state, topic)
        usual = _tightness(state, topic) - 1 / own.joined  # Each member is like itself.
        fitting = min(max(fitting, usual - _SLACK), merging)
        if own.stray_size and 1 - cosine(state, EVENT, stray_of(topic)) < (1 - _SIDING) * (1 - fit):
            verdict.role, weight = PAIRED, 1 + own.stray_size
            pour(state, EVENT, stray_of(topic))
            own.size, own.stray_size = max(own.size - own.stray_size, _TINY), 0.0
            fit = cosine(state, EVENT, sum_of(topic))
            if fit < fitting:
                verdict.cosine, verdict.needed = fit, fitting
                state.next_death = min(state.next_death, _time_of_death(state, topic))
                topic, second = NONE, NONE
        elif fit < fitting:
            verdict.role = STRAYED
            pour(state, sum_of(topic), stray_of(topic))
            pour(state, stray_of(topic), EVENT)
            own.stray_size, second = 1.0, NONE
    if topic == NONE:
        topic = _find_room(state, results)
        _name(state, topic, time, results)
    elif _is_overrun(state, topic):
        _note_change(state, DIED, topic, NONE, results)
        _name(state, topic, time, results)

    own = state.topics[topic]
    pour(state, sum_of(topic), EVENT)
    own.size, own.joined, own.last_event = own.size + weight, own.joined + 1, state.events
    _note_times(own, time, time)
    if second != NONE and cosine(state, sum_of(topic), sum_of(second)) >= merging:
        topic = _merge(state, topic, second, results)
    publish(state, topic)
    state.next_death = min(state.next_death, _time_of_death(state, topic))
    verdict.label, verdict.size = state.topics[topic].id, state.topics[topic].size


@kernel
def _note_background(state: State, similarity: float) -> None:
    """Each topic counts once, whatever its size, so a burst changes little."""
    squares, count = 0.0, 0
    for topic in range(state.used):
        own = state.cosines[topic]
        is_unrelated = own < _UNRELATED * similarity and state.topics[topic].size > 0
        squares += max(own, 0.0) ** 2 if is_unrelated else 0.0
        count += is_unrelated
    if count:
        state.background_samples += 1
        rate = 1 / min(state.background_samples + 1, _MEMORY)
        state.background += rate * (squares / count - state.background)


@kernel
def _find_room(state: State, results: Results) -> int:
    """An empty topic. If there is no room, it replaces the smallest for its time of silence."""
    topic, least = NONE, math.inf
    for other in range(state.used):
        if not state.topics[other].size:
            topic = other
            break
    if topic == NONE and state.used < state.most_topics:
        topic, state.used = state.used, state.used + 1
    if topic == NONE:
        for other in range(state.used):
            worth = _size_now(state, other) / (state.events - state.topics[other].last_event)
            if worth < least:
                topic, least = other, worth
        state.dropped += _size_now(state, topic)
        _note_change(state, DIED, topic, NONE, results)
        _free(state, topic)
    return topic


@kernel
def _name(state: State, topic: int, time: float, results: Results) -> None:
    """Give the topic a new id, and begin its history."""
    own = state.topics[topic]
    own.id, own.faded_at, own.first_time, own.last_time = state.next_topic, state.now, time, time
    own.first_event, own.joined, own.in_burst, own.quick_gap = state.events, 0, 0, 0.0
    state.next_topic += 1
    _note_change(state, BORN, topic, NONE, results)


@kernel
def _is_overrun(state: State, topic: int) -> bool:
    """Count the event in the topic's latest burst, and say if that outnumbers a few before it."""
    own = state.topics[topic]
    if state.events - own.last_event > own.quick_gap:
        own.in_burst, own.quick_gap = 0, _QUICK * (state.events - own.first_event) / own.joined
    own.in_burst += 1
    earlier = own.joined + 1 - own.in_burst
    return bool(earlier <= _FEW and own.in_burst >= max(earlier, _SHORTEST_BURST))


@kernel
def _merge(state: State, topic: int, other: int, results: Results) -> int:
    """The larger keeps its id, and is returned."""
    _fade(state, other)
    if state.topics[other].size > state.topics[topic].size:
        topic, other = other, topic
    own, absorbed = state.topics[topic], state.topics[other]
    pour(state, sum_of(topic), sum_of(other))
    pour(state, sum_of(topic), stray_of(other))
    own.size, own.last_event = own.size + absorbed.size, state.events
    own.joined += absorbed.joined
    _note_times(own, absorbed.first_time, absorbed.last_time)
    _note_change(state, MERGED, topic, absorbed.id, results)
    _free(state, other)
    return topic


@kernel
def _remove_faded(state: State, results: Results) -> None:
    state.next_death = math.inf
    for topic in range(state.used):
        if state.topics[topic].size:
            death = _time_of_death(state, topic)
            if state.now > death:
                _note_change(state, DIED, topic, NONE, results)
                _free(state, topic)
            else:
                state.next_death = min(state.next_death, death)


@kernel
def _free(state: State, topic: int) -> None:
    clear(state, sum_of(topic))
    clear(state, stray_of(topic))
    publish(state, topic)
    state.topics[topic].size = state.topics[topic].stray_size = 0.0


@kernel
def _fade(state: State, topic: int) -> None:
    """A cosine does not depend on scale, so a topic need only fade when it changes."""
    if state.half_life:
        own, factor = state.topics[topic], _fading(state, topic)
        own.size *= factor
        own.stray_size *= factor
        own.faded_at = state.now
        for slot in (sum_of(topic), stray_of(topic)):
            scale(state, slot, factor)
            measure(state, slot)
        publish(state, topic)


@kernel
def _fading(state: State, topic: int) -> float:
    age = state.now - state.topics[topic].faded_at
    return float(0.5 ** (age / state.half_life)) if state.half_life else 1.0


@kernel
def _size_now(state: State, topic: int) -> float:
    return float(state.topics[topic].size * _fading(state, topic))


@kernel
def _time_of_death(state: State, topic: int) -> float:
    own = state.topics[topic]
    return float(own.faded_at + state.half_life * math.log2(own.size / _LEAST_SIZE))


@kernel
def _note_times(topic: Any, first: float, last: float) -> None:
    topic.first_time = np.fmin(topic.first_time, first)
    topic.last_time = np.fmax(topic.last_time, last)


@kernel
def _note_change(state: State, kind: int, topic: int, other: int, results: Results) -> None:
    change = results.changes[results.change_count]
    change.kind, change.topic = kind, state.topics[topic].id
    change.other, change.event = other, state.events
    results.change_count += 1
