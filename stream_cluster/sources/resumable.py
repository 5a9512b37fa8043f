"""Reading ahead, positions and resuming, written once for every source but Kafka.

A position counts records and holds a checksum of them. To resume, the input is read again from
its start and compared. That needs no seeking, so it works alike for compressed files, Parquet,
lists and sorted input, and it notices any change in what was already read.
"""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stream_cluster.errors import UsageError
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.lines import LineRecords, Lines
from stream_cluster.formats.records import Records, row_numbers
from stream_cluster.sources.base import Position, Progress

log = logging.getLogger("stream_cluster")

NO_RECORDS = JsonRecords(Lines(b""))


class ChangedError(UsageError):
    """The input does not start with the records that were read from it before."""

    def __init__(self, name: object = "the input") -> None:
        super().__init__(
            f"{name} is no longer the input that this state was reading; "
            "use a new --state folder, with --start-from to keep the model"
        )


class Step(NamedTuple):
    """A batch, and where the source stands on either side of it."""

    records: Records
    before: Position
    after: Position

    def split(self, count: int) -> tuple["Step", "Step"]:
        head, tail = self.records.slice(0, count), self.records.slice(count, len(self.records))
        share = count / len(self.records)
        middle = _advanced(self.before, head) if count else dict(self.before)
        if self.after.get("fraction") is not None:
            start = self.before.get("fraction") or 0
            middle["fraction"] = start + share * (self.after["fraction"] - start)
        return Step(head, self.before, middle), Step(tail, middle, self.after)


# None stands for a source that is idle.
Steps = Generator[Step | None, None, None]


def part_start(count: int = 0, **details: object) -> Position:
    """The start of a file or collection that `count` records came before."""
    return {"count": count, "taken": 0, "digest": 0, "header": [], **details}


def rewound(position: Position) -> Position:
    """The start of the part that this position is in."""
    return position | {"count": position["count"] - position["taken"], "taken": 0, "digest": 0}


def _advanced(position: Position, records: Records) -> Position:
    return position | {
        "count": position["count"] + len(records),
        "taken": position["taken"] + len(records),
        "digest": records.digest(position["digest"]),
        "header": list(records.header),
        "last_size": int(records.lines.edges[-1] - records.lines.edges[-2] - 1)
        if isinstance(records, LineRecords)
        else 0,
    }


def counted(
    batches: Iterable[tuple[Records | None, float | None]], start: Position, *, number: bool = True
) -> Steps:
    """Steps for batches that each come with the share of the input read so far."""
    before = start
    for records, fraction in batches:
        if records is None or not len(records):
            yield None
            continue
        if number and records.recording is None:
            records.positions = row_numbers(len(records), before["count"])
        after = _advanced(before, records) | {"fraction": fraction}
        yield Step(records, before, after)
        before = after


def resumed(steps: Steps, position: Position, *, live: bool = False, quiet: bool = False) -> Steps:
    """The steps past `position`. Unless `live`, the first is None and comes once all is checked."""
    if position["taken"]:
        for step in steps:
            if step is not None and step.after["taken"] >= position["taken"]:
                break
            if step is None and live:
                yield None
        else:
            raise ChangedError
        rest = _rest_of(step, position, quiet)
        if not live:
            yield None
        if len(rest.records):
            yield rest
    else:
        yield None
    yield from steps


def _rest_of(step: Step, position: Position, quiet: bool) -> Step:
    _, from_last = step.split(position["taken"] - step.before["taken"] - 1)
    last, rest = from_last.split(1)
    if last.after["header"] != position["header"]:
        raise ChangedError
    if last.after["digest"] == position["digest"]:
        return rest
    # The last line had no newline when it was read, and may have grown since.
    records = last.records
    if not isinstance(records, LineRecords):
        raise ChangedError
    line = records.lines.pick([0])[0]
    start = line[: position["last_size"]]
    if records.with_lines(Lines.of([start])).digest(last.before["digest"]) != position["digest"]:
        raise ChangedError
    judged = records.is_whole(start) and records.is_whole(line)
    if not quiet and line[len(start) :].strip():
        log.warning(
            "Record %s was only half written when it was read. %s",
            records.positions[0],
            "It is not judged again." if judged else "It is read again, in full.",
        )
    return rest if judged else from_last


class ResumableSource(ABC):
    """A `Source` over a generator of steps."""

    rewindable = True
    finite = True
    paths: Sequence[Path] = ()

    def __init__(self) -> None:
        self._position = part_start()
        self._steps: Steps | None = None
        self._ahead: deque[Step] = deque()
        self._demand = 1  # records that the caller still wants, for sources that pull by the item
        self._stopped = False

    @abstractmethod
    def _open(self, position: Position) -> Steps:
        """The steps from `position` on. The first is None, and comes once the input is checked."""

    def read(self, limit: int) -> Records | None:
        if not self._ahead and not self._fetch(limit):
            return None
        if not self._ahead:
            return NO_RECORDS
        step = self._ahead.popleft()
        if len(step.records) > limit:
            step, rest = step.split(limit)
            self._ahead.appendleft(rest)
        self._position = step.after
        return step.records

    def peek(self, limit: int) -> Iterator[Records]:
        index = 0
        while limit > 0:
            if index == len(self._ahead) and not self._fetch(limit):
                return
            if index == len(self._ahead):
                yield NO_RECORDS
                continue
            records = self._ahead[index].records.slice(0, limit)
            index, limit = index + 1, limit - len(records)
            yield records

    def position(self) -> Position:
        return {name: value for name, value in self._position.items() if name != "fraction"}

    def seek(self, position: Position) -> None:
        if not position.keys() >= part_start().keys():
            raise ChangedError
        if self.rewindable:
            self._start(position)
        elif self._steps is None:
            self._position = part_start(position["count"])
        elif position["count"] != self._position["count"]:
            raise UsageError("a pipe or generator cannot be read a second time")

    def commit(self, position: Position) -> None:  # noqa: B027 - only Kafka has anyone to tell
        pass

    def stop(self) -> None:
        self._stopped = True

    def progress(self) -> Progress:
        return Progress(fraction=self._position.get("fraction") if self.finite else None)

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    def _start(self, position: Position) -> Steps:
        steps = self._open(position)
        next(steps)
        ResumableSource.close(self)
        self._steps, self._position = steps, position
        self._ahead.clear()
        return steps

    def _fetch(self, demand: int) -> bool:
        """Get another step, unless the source is idle. False at the end."""
        self._demand = demand
        for step in self._steps or self._start(self._position):
            if step is not None:
                self._ahead.append(step)
            if step is not None or not self.finite:
                return True
        return False
