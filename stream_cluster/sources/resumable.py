"""Reading ahead, positions and resuming, written once for every source but a server.

A position counts records and holds a checksum of them. To resume, the input is read again from
its start and compared. That needs no seeking, so it works alike for compressed files, Parquet,
lists and sorted input, and it notices any change in what was already read.
"""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stream_cluster.errors import UsageError
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.lines import LineBuffer, LineRecords
from stream_cluster.formats.records import Records, row_numbers
from stream_cluster.sources.base import Position, Progress, peeked
from stream_cluster.sources.position import FilePosition

log = logging.getLogger("stream_cluster")

NO_RECORDS = JsonRecords(LineBuffer(b""))


class ChangedError(UsageError):
    """The input does not start with the records that were read from it before."""

    def __init__(self, name: object = "the input") -> None:
        super().__init__(
            f"{name} is no longer the input that this state was reading; "
            "use a new --state folder, with --start-from to keep the model"
        )


class PlacedBatch(NamedTuple):
    """A batch, and where the source stands on either side of it."""

    records: Records
    before: FilePosition
    after: FilePosition

    def marked(self, **changes: Any) -> "PlacedBatch":
        return PlacedBatch(
            self.records, replace(self.before, **changes), replace(self.after, **changes)
        )

    def split(self, count: int) -> tuple["PlacedBatch", "PlacedBatch"]:
        head, tail = self.records.slice(0, count), self.records.slice(count, len(self.records))
        middle = self.before.after(head) if count else self.before
        if self.after.fraction is not None:
            start = self.before.fraction or 0
            share = count / len(self.records) * (self.after.fraction - start)
            middle = replace(middle, fraction=start + share)
        return PlacedBatch(head, self.before, middle), PlacedBatch(tail, middle, self.after)


# None stands for a source that is idle.
PlacedBatches = Generator[PlacedBatch | None, None, None]


def counted(
    batches: Iterable[tuple[Records | None, float | None]],
    start: FilePosition,
    *,
    number: bool = True,
) -> PlacedBatches:
    """Place batches that each come with the share of the input read so far."""
    before = start
    for records, fraction in batches:
        if records is None or not len(records):
            yield None
            continue
        if number and records.recording is None:
            records.positions = row_numbers(len(records), before.count)
        after = replace(before.after(records), fraction=fraction)
        yield PlacedBatch(records, before, after)
        before = after


def resumed(
    batches: PlacedBatches, position: FilePosition, *, live: bool = False, quiet: bool = False
) -> PlacedBatches:
    """What lies past `position`. Unless `live`, None comes first, once all is checked."""
    if position.taken:
        for batch in batches:
            if batch is not None and batch.after.taken >= position.taken:
                break
            if batch is None and live:
                yield None
        else:
            raise ChangedError
        rest = _rest_of(batch, position, quiet)
        if not live:
            yield None
        if len(rest.records):
            yield rest
    else:
        yield None
    yield from batches


def _rest_of(batch: PlacedBatch, position: FilePosition, quiet: bool) -> PlacedBatch:
    _, from_last = batch.split(position.taken - batch.before.taken - 1)
    last, rest = from_last.split(1)
    if last.after.header != position.header:
        raise ChangedError
    has_grown = 0 < position.last_size < last.after.last_size
    if last.after.digest == position.digest and not has_grown:
        return rest
    # The file ended in mid-record when it was read, and that record has grown since.
    records = last.records
    if not isinstance(records, LineRecords):
        raise ChangedError
    line = records.lines.pick([0])[0]
    start = line[: position.last_size]
    if records.with_lines(LineBuffer.of([start])).digest(last.before.digest) != position.digest:
        raise ChangedError
    if not line[len(start) :].strip():
        return rest
    if not quiet:
        log.warning(
            "Record %s was only half written when it was read. It is read again, in full.",
            records.positions[0],
        )
    return from_last


class ResumableSource(ABC):
    """A `Source` over a generator of batches."""

    rewindable = True
    finite = True
    paths: Sequence[Path] = ()

    def __init__(self) -> None:
        self._position = FilePosition()
        self._reader: PlacedBatches | None = None
        self._ahead: deque[PlacedBatch] = deque()
        self._demand = 1  # records that the caller still wants, for sources that pull by the item
        self._stopped = False

    @abstractmethod
    def _open(self, position: FilePosition) -> PlacedBatches:
        """The batches from `position` on. None comes first, once the input is checked."""

    def read(self, limit: int) -> Records | None:
        if not self._ahead and not self._fetch(limit):
            return None
        if not self._ahead:
            return NO_RECORDS
        batch = self._ahead.popleft()
        if len(batch.records) > limit:
            batch, rest = batch.split(limit)
            self._ahead.appendleft(rest)
        self._position = batch.after
        return batch.records

    def peek(self, limit: int) -> Iterator[Records]:
        return peeked(self._coming(limit), limit)

    def position(self) -> Position:
        return self._position.to_json()

    def seek(self, position: Position) -> None:
        try:
            place = FilePosition.from_json(position)
        except KeyError:  # a topic's
            raise ChangedError from None
        if self.rewindable:
            self._start(place)
        elif self._reader is None:
            self._position = replace(place.next_part(), header=(), finished=())
        elif place.count != self._position.count:
            raise UsageError("a pipe or generator cannot be read a second time")

    def commit(self, position: Position) -> None:  # noqa: B027 - only Kafka has anyone to tell
        pass

    def stop(self) -> None:
        self._stopped = True

    def progress(self) -> Progress:
        return Progress(fraction=self._position.fraction if self.finite else None)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def _coming(self, demand: int) -> Iterator[Records]:
        index = 0
        while index < len(self._ahead) or self._fetch(demand):
            if index == len(self._ahead):
                yield NO_RECORDS
            else:
                yield (records := self._ahead[index].records)
                index, demand = index + 1, demand - len(records)

    def _start(self, position: FilePosition) -> PlacedBatches:
        batches = self._open(position)
        next(batches)
        ResumableSource.close(self)
        self._reader, self._position = batches, position
        self._ahead.clear()
        return batches

    def _fetch(self, demand: int) -> bool:
        """Get another batch, unless the source is idle. False at the end."""
        self._demand = demand
        for batch in self._reader or self._start(self._position):
            if batch is not None:
                self._ahead.append(batch)
            if batch is not None or not self.finite:
                return True
        return False
