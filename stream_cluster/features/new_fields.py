"""Which of the numbers that the schema does not name are watched. Each field's first one tells."""

import logging
from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from stream_cluster.formats.samples import SERIES, label_fields
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Schema, name_list
from stream_cluster.schema.events import OtherNumbers
from stream_cluster.schema.kinds import number_kind
from stream_cluster.snapshot import State

log = logging.getLogger("stream_cluster")

MOST_NAMES = 4096  # since records may bring ever new ones
_LONGEST_NAME = 200
_MOST_NOTICES = 10


class NewFields(Stage):
    """It takes those that are not watched out of each batch."""

    name = "new_fields"

    def __init__(self, *, announces: bool) -> None:
        self._announces = announces
        self._said: set[str] = set()  # It lasts when a live source's first records come again.
        self._notices = 0
        self._has_warned = False

    def restore(self, saved: State | None) -> None:
        self._is_watched: dict[str, bool] = dict(saved["fields"]) if saved else {}

    def snapshot(self) -> State:
        return {"fields": list(self._is_watched.items())}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events, schema = batch.events, batch.schema
        if (others := events.others) is None:
            return (batch,)
        names, (rows, fields, values) = others.names, others.cells()
        is_open = np.array([not schema.is_unwatched(name) for name in names])
        is_new = is_open & [name not in self._is_watched for name in names]
        if is_new.any():
            cells = np.flatnonzero(is_new[fields])
            cells = np.sort(cells[np.unique(fields[cells], return_index=True)[1]])
            firsts = rows[cells].tolist(), fields[cells].tolist(), values[cells].tolist()
            self._meet(
                batch, [(row, names[at], value) for row, at, value in zip(*firsts, strict=True)]
            )
        is_watched = is_open & [self._is_watched.get(name, False) for name in names]
        kept = is_watched[fields] & (np.abs(values) <= LARGEST_VALUE)
        if not (kept.all() and is_watched.all()):
            names = list(compress(names, is_watched))
            fields = (np.cumsum(is_watched) - 1)[fields[kept]]
            events.others = OtherNumbers.of(names, len(events), (rows[kept], fields, values[kept]))
        return (batch,)

    def _meet(self, batch: Batch, firsts: list[tuple[int, str, float]]) -> None:
        """Each new field comes with the index of its first event, and its value there."""
        events, room = batch.events, MOST_NAMES - len(self._is_watched)
        fitting = [first for first in firsts if len(first[1]) <= _LONGEST_NAME][:room]
        rows = sorted({row for row, _, _ in fitting})
        records = dict(zip(rows, events.records.parsed(events.rows[rows].tolist()), strict=True))
        kinds = {
            name: _kind(batch.schema, name, value, records[row] or {})
            for row, name, value in fitting
        }
        self._is_watched |= {name: kind is None for name, kind in kinds.items()}
        if not self._announces:
            return
        self._announce({name: kind for name, kind in kinds.items() if name not in self._said})
        if len(fitting) < len(firsts) and not self._has_warned:
            self._has_warned = True
            passed = [name for _, name, _ in firsts if name not in kinds]
            log.warning(
                "%s",
                f"Not watched: {name_list(passed[:1])}, and any other field that comes after "
                f"{MOST_NAMES:,} new ones, or has over {_LONGEST_NAME} characters in its name. "
                "--ignore leaves room for others.",
            )

    def _announce(self, kinds: dict[str, str | None]) -> None:
        self._said.update(kinds)
        self._notices += bool(kinds)
        if kinds and self._notices == _MOST_NOTICES + 1:
            log.info("Further new fields are not announced. `inspect` lists those of a --state.")
        if self._notices > _MOST_NOTICES:
            return
        if watched := [name for name, kind in kinds.items() if not kind]:
            log.info("Also watching: %s", name_list(watched))
        if left_out := [f"{name} ({kind})" for name, kind in kinds.items() if kind]:
            log.info("Left out: %s", name_list(left_out))


def _kind(schema: Schema, name: str, value: float, record: dict[str, Any]) -> str | None:
    """What a field is, if it is no measurement."""
    if name in layout_of(schema).column_of:
        return "named like another feature"
    if isinstance(series := record.get(SERIES), str):
        return "a label" if name in label_fields(series) else None
    return number_kind(name, np.array([value]))
