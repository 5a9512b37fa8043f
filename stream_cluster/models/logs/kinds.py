"""The kinds of line in a log: its patterns, with those that differ only in names taken as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.models.logs.levels import level_in_text
from stream_cluster.models.patterns import Patterns
from stream_cluster.models.patterns.catalogue import Pattern
from stream_cluster.models.patterns.lines import shapes_of_many
from stream_cluster.models.patterns.names import namesake
from stream_cluster.models.patterns.template import Template, parse
from stream_cluster.models.results import Change
from stream_cluster.models.text import as_series, words_of
from stream_cluster.models.text_clusterer import MOST_EXAMPLES
from stream_cluster.models.validation import read_only
from stream_cluster.snapshot import State
from stream_cluster.snapshot.version2_logs import codes_of_line

NO_KIND = -1

FieldLevels = Callable[[list[int]], list[int]]  # of the records of these lines


@dataclass(slots=True, eq=False)
class Kind:
    id: int
    description: str
    level: int  # of its first line
    is_inherited: bool  # A state of release 0.3.0 knew it.
    first_event: int = 0  # among the lines of all keys
    first_key: str | None = None
    first_seen: float | None = None
    last_seen: float | None = None
    size: int = 0
    patterns: int = 1
    # The gravest level that it has had, how many keys have had that, and since when.
    gravest: int = 0
    keys: int = 0
    since: float = 0.0


class _Templates(Patterns):
    """Notes, as each pattern starts, which other differs from it only in names."""

    namesakes: dict[int, tuple[int, str]]

    def _start(self, template: Template, event: int, changes: list[Change]) -> Pattern:
        pattern = super()._start(template, event, changes)
        if found := namesake(self._catalogue, template):
            self.namesakes[pattern.id] = found[0].id, str(found[1])
        return pattern

    def nearest(self, shape: str) -> int:
        """The pattern that a line would join, or else its namesake."""
        if not self.events:
            return NO_KIND
        if (label := self._find(shape)[0]) >= 0:
            return label
        found = namesake(self._catalogue, parse(shape))
        return found[0].id if found else NO_KIND


class Kinds:
    def __init__(self, saved: State | None = None) -> None:
        saved = saved or {}
        templates = saved.get("templates")
        self._templates = _Templates.from_state(templates) if templates else _Templates()
        self.by_id = {row[0]: Kind(*row) for row in saved.get("kinds", ())}
        self.of_pattern = {pattern: self.by_id[id_] for pattern, id_ in saved.get("patterns", ())}
        self._inherited = set(np.asarray(saved.get("inherited", ())).tolist())

    def snapshot(self) -> State:
        return {
            "templates": self._templates.to_state(),
            "kinds": list(map(astuple, self.by_id.values())),
            "patterns": [(pattern, kind.id) for pattern, kind in self.of_pattern.items()],
            "inherited": np.array(sorted(self._inherited), np.int64),
        }

    def examples(self) -> dict[int, tuple[str, ...]]:
        """A few lines of each kind."""
        found: dict[int, tuple[str, ...]] = {}
        for pattern in self._templates.report().clusters:
            id_ = self.of_pattern[pattern.id].id
            found[id_] = (*found.get(id_, ()), *pattern.examples)[:MOST_EXAMPLES]
        return found

    def learn(
        self, lines: np.ndarray, field_levels: FieldLevels
    ) -> Iterator[tuple[slice, Ints, list[Change]]]:
        """Stretches of the lines, each with its patterns and the changes of kinds that open it.

        While a stretch is in hand, the kinds are as they stood then. A change's `event` is an
        index of `lines`.
        """
        templates, first = self._templates, self._templates.events
        templates.namesakes = {}
        verdicts = templates._learn_vectors(read_only(lines[:, None]), None)
        births = [one.event - first for one in verdicts.changes if one.kind == "born"]
        traits = dict(zip(births, self._traits(lines, births, field_levels), strict=True))
        start, changes = 0, list[Change]()
        for change in verdicts.changes:
            event = change.event - first
            if event > start:
                yield slice(start, event), verdicts.labels[start:event], changes
                start, changes = event, []
            if change.kind == "born":
                own = self._add(change, *traits[event])
            else:
                own = self._drop(change) if change.kind == "died" else self._widen(change)
            if own:
                changes.append(own._replace(event=event).described(own.description))
        yield slice(start, len(lines)), verdicts.labels[start:], changes

    def find(self, lines: np.ndarray, field_levels: FieldLevels) -> list[Kind]:
        """The kind of each line, without learning. An unknown line gets one of its own."""
        shapes = shapes_of_many(lines.tolist())
        known = {one: self.of_pattern.get(self._templates.nearest(one)) for one in set(shapes)}
        unknown = [row for row, shape in enumerate(shapes) if known[shape] is None]
        traits = iter(self._traits(lines, unknown, field_levels))
        return [known[shape] or Kind(NO_KIND, "", *next(traits)) for shape in shapes]

    def _traits(
        self, lines: np.ndarray, rows: list[int], field_levels: FieldLevels
    ) -> Sequence[tuple[int, bool]]:
        """The `level` and `is_inherited` of the kinds that these lines would start."""
        if not rows:
            return []
        texts, inherited = lines[rows].tolist(), [False] * len(rows)
        if self._inherited:
            codes = map(codes_of_line, words_of(as_series(texts)).to_list())
            inherited = [not self._inherited.isdisjoint(own) for own in codes]
        levels = map(max, map(level_in_text, texts), field_levels(rows))
        return list(zip(levels, inherited, strict=True))

    def _add(self, change: Change, level: int, is_inherited: bool) -> Change | None:
        other, general = self._templates.namesakes.get(change.cluster, (NO_KIND, ""))
        if (kind := self.of_pattern.get(other)) and level <= kind.level:
            self.of_pattern[change.cluster], kind.patterns = kind, kind.patterns + 1
            return _described(kind, general, change)
        kind = Kind(change.cluster, change.description or "", level, is_inherited)
        self.by_id[kind.id] = self.of_pattern[kind.id] = kind
        return change

    def _widen(self, change: Change) -> Change | None:
        """Of kinds whose patterns merge, the oldest keeps its id."""
        gone = [self.of_pattern.pop(other) for other in change.others]
        kind, *absorbed = sorted({self.of_pattern[change.cluster], *gone}, key=lambda one: one.id)
        for other in absorbed:
            del self.by_id[other.id]
            kind.size, kind.patterns = kind.size + other.size, kind.patterns + other.patterns
        kind.patterns -= len(gone)
        if not absorbed:
            description = change.description if kind.patterns == 1 else None
            return _described(kind, description or kind.description, change)
        self.of_pattern |= {one: kind for one, own in self.of_pattern.items() if own in absorbed}
        kind.description, others = change.description or "", tuple(one.id for one in absorbed)
        return Change("merged", kind.id, others, change.event).described(kind.description)

    def _drop(self, change: Change) -> Change | None:
        kind = self.of_pattern.pop(change.cluster)
        kind.patterns -= 1
        if kind.patterns:
            return None
        del self.by_id[kind.id]
        return Change("died", kind.id, (), change.event).described(kind.description)


def _described(kind: Kind, description: str, cause: Change) -> Change | None:
    if description == kind.description:
        return None
    kind.description = description
    return Change("widened", kind.id, (), cause.event).described(description)
