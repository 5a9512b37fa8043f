"""The model: each line joins a pattern, widens one, merges several, or starts its own."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.patterns.catalogue import Catalogue, Pattern, Relatives
from stream_cluster.models.patterns.lines import details, shapes_of, shapes_of_many, without_numbers
from stream_cluster.models.patterns.template import Filling, Template, parse
from stream_cluster.models.results import Change, ClusterReport, Details, Verdicts
from stream_cluster.models.stored import require
from stream_cluster.models.text import as_example
from stream_cluster.models.text_clusterer import MOST_EXAMPLES, TextClusterer
from stream_cluster.snapshot import State

_THRESHOLD = 0.5  # A line's score is one over its pattern's size, so only a first line passes this.
_MOST_REMEMBERED, _ENTRY = 2**22, 80  # bytes of shapes, and those that each takes beside its text
_EXAMPLES_AMONG = 16  # a pattern's first lines
_DROPPED_AT_ONCE = 0.1  # of the patterns


class _LazyShapes(dict[str, str]):
    """The shapes of a batch's keys. Each call of polars costs as much as hundreds of lines."""

    def __init__(self, keys: list[str], cached: Mapping[str, Pattern]) -> None:
        self._keys, self._cached = keys, cached

    def __missing__(self, wanted: str) -> str:
        # A second miss means that the cache has been cleared, or has gone stale.
        skipped = {} if self else self._cached
        keys = [wanted, *(set(self._keys).difference(skipped).difference(self))]
        self.update(zip(keys, shapes_of(keys), strict=True))
        return self[wanted]


class Patterns(TextClusterer):
    """Log lines, grouped by their templates.

    Numbers, ids, addresses and paths are masked. Lines with the same words are then one pattern,
    and patterns that differ in a place that has taken many values merge.

    >>> model = Patterns()
    >>> names = ["ann", "bob", "cy", "dee"]
    >>> _ = model.update([f"Failed password for {name} from 10.0.0.7" for name in names])
    >>> [(cluster.size, cluster.description) for cluster in model.report().clusters]
    [(4, 'Failed password for <*> from <*>')]
    """

    kind = "patterns"
    most_clusters = 10_000

    def _allocate(self, dimensions: int) -> None:
        self._catalogue = Catalogue()
        self._next_pattern = 0
        # Not a mere cache: a shape stays with its pattern even if a closer one turns up.
        self._by_shape: dict[str, Pattern] = {}
        self._remembered = 0
        # A mere cache, of lines without their numbers, which spares masking them.
        self._by_key: dict[str, Pattern] = {}
        self._cached = 0

    @uninterrupted
    def _learn(self, rows: Matrix, times: Floats) -> Verdicts:
        lines = rows[:, 0].tolist()
        keys, by_key = without_numbers(lines), self._by_key
        shapes = _LazyShapes(keys, by_key)
        changes: list[Change] = []
        labels, sizes, templates = [], [], []
        first = self.next_id
        for event, key, time in zip(count(first), keys, times.tolist() or repeat(math.nan)):
            pattern = by_key.get(key)
            if pattern is None or pattern.heir:
                pattern = self._pattern_of(key, shapes[key], event, changes)
            pattern.size += 1
            pattern.last_event = event
            if time > pattern.last_time:
                pattern.last_time = time
            if time < pattern.first_time:
                pattern.first_time = time
            if pattern.size <= _EXAMPLES_AMONG:
                example = as_example(lines[event - first])
                pattern.examples = _first_distinct([*pattern.examples, example])
            labels.append(pattern.id)
            sizes.append(pattern.size)
            templates.append(pattern.template)
        scores = self._past_warm_up(1 / np.array(sizes))
        verdicts = self._verdicts(scores, _THRESHOLD, labels=np.array(labels), changes=changes)
        verdicts.details = _details(lines, templates)
        return self._counted(verdicts)

    def _pattern_of(self, key: str, shape: str, event: int, changes: list[Change]) -> Pattern:
        if not (pattern := self._by_shape.get(shape)):
            pattern = self._catalogue.covering(shape) or self._place(shape, event, changes)
            self._remember(shape, pattern)
        pattern = _latest(pattern)
        if self._cached > _MOST_REMEMBERED:
            self._forget_keys()
        self._by_key[key] = pattern
        self._cached += _ENTRY + len(key)
        return pattern

    def _place(self, shape: str, event: int, changes: list[Change]) -> Pattern:
        """The pattern for a line of a new shape."""
        template = parse(shape)
        found = self._catalogue.relatives(template, 1)
        if found is None:
            pattern = self._start(template, event, changes)
            self._catalogue.add(pattern)
        elif [one.template.words for one in found.patterns] == [found.template.words]:
            (pattern,) = found.patterns  # Its words stay, so the catalogue need not change.
            _update(pattern, found.template, [], event, changes)
        else:
            pattern = self._merge(found, event, changes)
        return pattern

    def _merge(self, found: Relatives | None, event: int, changes: list[Change]) -> Pattern:
        """A wider template may have further relatives. The largest of them all keeps its id."""
        members: list[Pattern] = []
        while found:
            template = found.template
            members += found.patterns
            self._catalogue.remove(found.patterns)
            found = self._catalogue.relatives(template, 1 + sum(one.size for one in members))
        pattern, *absorbed = sorted(members, key=lambda one: (-one.size, one.id))
        _update(pattern, template, absorbed, event, changes)
        self._catalogue.add(pattern)
        return pattern

    def _start(self, template: Template, event: int, changes: list[Change]) -> Pattern:
        if len(self._catalogue) >= self.most_clusters:
            self._drop_least_useful(event, changes)
        self._next_pattern += 1
        changes.append(Change("born", self._next_pattern - 1, (), event).described(str(template)))
        return Pattern(self._next_pattern - 1, template)

    def _drop_least_useful(self, event: int, changes: list[Change]) -> None:
        """Those with the fewest lines for the time that they have been silent."""
        ranked = sorted(self._catalogue, key=lambda one: one.size / (event - one.last_event))
        dropped = ranked[: math.ceil(_DROPPED_AT_ONCE * len(ranked))]
        self._catalogue.remove(dropped)
        self._dropped += sum(one.size for one in dropped)
        changes += [
            Change("died", one.id, (), event).described(str(one.template)) for one in dropped
        ]
        self._forget_shapes()

    def _remember(self, shape: str, pattern: Pattern) -> None:
        if self._remembered > _MOST_REMEMBERED:
            self._forget_shapes()
        self._by_shape[shape] = pattern
        self._remembered += _ENTRY + len(shape)

    def _forget_shapes(self) -> None:
        self._by_shape.clear()
        self._remembered = 0
        self._forget_keys()

    def _forget_keys(self) -> None:
        self._by_key.clear()
        self._cached = 0

    def _redate(self, time: float) -> None:
        for pattern in self._catalogue if self._dimensions else ():
            is_latest = pattern.last_event == self.events - 1
            if is_latest or pattern.last_time > time:
                pattern.last_time = time
            if (is_latest and pattern.size == 1) or pattern.first_time > time:
                pattern.first_time = time

    def _judge(self, rows: Matrix) -> Verdicts:
        lines = rows[:, 0].tolist()
        shapes = shapes_of_many(lines)
        found = {shape: self._find(shape) for shape in set(shapes)}
        labels, sizes = np.array([found[shape][:2] for shape in shapes], np.int64).reshape(-1, 2).T
        verdicts = self._verdicts(1 / (1 + sizes), _THRESHOLD, labels=labels.copy())
        verdicts.details = _details(lines, [found[shape][2] for shape in shapes])
        return verdicts

    def _find(self, shape: str) -> tuple[int, int, Template | None]:
        """The id, size and template of the one pattern that a line would join."""
        if pattern := self._by_shape.get(shape) or self._catalogue.covering(shape):
            pattern = _latest(pattern)
            return pattern.id, pattern.size, pattern.template
        found = self._catalogue.relatives(parse(shape), 1)
        if found:
            template, relatives = found
            for pattern in relatives:
                if pattern.template.words == template.words:
                    return pattern.id, pattern.size, template
        return NOISE, 0, None

    def _verdicts(self, scores: Floats, *args: Any, **kwargs: Any) -> Verdicts:
        verdicts = super()._verdicts(scores, *args, **kwargs)
        blank = [""] * len(scores)  # Even a model that has seen nothing gives the same columns.
        verdicts.details = _details(blank, [None] * len(scores))
        return verdicts

    def _cluster_ids(self) -> list[int]:
        return [pattern.id for pattern in self._catalogue] if self._dimensions else []

    def _clusters(self, descriptions: bool) -> list[ClusterReport]:
        return [
            ClusterReport(
                one.id,
                one.size,
                description=str(one.template) if descriptions else None,
                examples=tuple(one.examples) if descriptions else (),
                first_seen=one.first_time if one.first_time < math.inf else None,
                last_seen=one.last_time if one.first_time < math.inf else None,
            )
            for one in sorted(self._catalogue, key=lambda one: one.id)
        ]

    def _export(self) -> State:
        patterns = list(self._catalogue)
        return {
            "next_pattern": self._next_pattern,
            "dropped": self._dropped,
            "numbers": np.array(
                [(one.id, one.size, one.last_event, one.template.takes) for one in patterns],
                np.int64,
            ),
            "times": np.array([(one.first_time, one.last_time) for one in patterns]),
            "words": [list(one.template.words) for one in patterns],
            "gaps": [list(one.template.gaps) for one in patterns],
            "examples": [list(one.examples) for one in patterns],
            "shapes": list(self._by_shape),
            "shape_patterns": np.array([_latest(one).id for one in self._by_shape.values()]),
        }

    def _import(self, learnt: State) -> None:
        self._next_pattern, self._dropped = learnt["next_pattern"], learnt["dropped"]
        require([self._next_pattern, self._dropped], "a count of patterns")
        require(learnt["numbers"], "a pattern's number", below=max(self.events, len(Filling)) + 1)
        columns = learnt["numbers"].tolist(), learnt["times"].tolist()
        texts = learnt["words"], learnt["gaps"], learnt["examples"]
        by_id = {}
        for numbers, (first, last), words, gaps, examples in zip(*columns, *texts, strict=True):
            id_, size, last_event, takes = numbers
            require(len(gaps) - len(words), "a template's gaps", least=1, below=2)
            template = Template.of(words, gaps, Filling(takes))
            by_id[id_] = Pattern(id_, template, size, last_event, first, last, list(examples))
            self._catalogue.add(by_id[id_])
        for shape, id_ in zip(learnt["shapes"], learnt["shape_patterns"].tolist(), strict=True):
            self._by_shape[shape] = by_id[id_]
        self._remembered = sum(_ENTRY + len(shape) for shape in self._by_shape)


def _update(
    pattern: Pattern, template: Template, absorbed: list[Pattern], event: int, changes: list[Change]
) -> None:
    for other in absorbed:
        _absorb(pattern, other)
    if absorbed or template.text != pattern.template.text:
        others = tuple(sorted(one.id for one in absorbed))
        change = Change("merged" if absorbed else "widened", pattern.id, others, event)
        changes.append(change.described(str(template)))
    if template != pattern.template:  # `details` works once for each template object.
        pattern.template = template


def _absorb(pattern: Pattern, other: Pattern) -> None:
    other.heir = pattern
    pattern.size += other.size
    pattern.first_time = min(pattern.first_time, other.first_time)
    pattern.last_time = max(pattern.last_time, other.last_time)
    pattern.examples = _first_distinct([*pattern.examples, *other.examples])


def _latest(pattern: Pattern) -> Pattern:
    while pattern.heir:
        pattern = pattern.heir
    return pattern


def _first_distinct(examples: list[str]) -> list[str]:
    return list(dict.fromkeys(examples))[:MOST_EXAMPLES]


def _details(lines: list[str], templates: Sequence[Template | None]) -> Details:
    columns = [np.fromiter(column, object, len(lines)) for column in (lines, templates)]
    return Details(np.stack(columns, axis=1), details)
