"""A topic as a source. Its offsets live in the snapshot, and a group only hears of them."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from stream_cluster.common.outage import ClientError
from stream_cluster.errors import RunError, StoppedError, UsageError
from stream_cluster.formats.records import BATCH_BYTES, Records
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import FetchOptions, OutOfRangeError, TopicIdentity
from stream_cluster.kafka.connecting import connecting, make_client
from stream_cluster.kafka.decoder import ValueDecoder
from stream_cluster.kafka.merging_reader import DivergedError, MergingReader
from stream_cluster.kafka.messages import NO_MESSAGES, Messages
from stream_cluster.kafka.monitor import TopicMonitor
from stream_cluster.kafka.positions import (
    PartitionPosition,
    Positions,
    checked_positions,
    first_positions,
    positions_as_json,
    positions_from_json,
)
from stream_cluster.kafka.records import KafkaRecords, MessageFields
from stream_cluster.kafka.time_field import TimeField, WrittenTime
from stream_cluster.kafka.values import ValueFormat, ValueReader
from stream_cluster.options import Options
from stream_cluster.options.kafka import is_kafka_address
from stream_cluster.sources import Position, Progress
from stream_cluster.sources.base import peeked

log = logging.getLogger("stream_cluster")


class KafkaSource:
    """See `stream_cluster.sources.Source`. `stopped` ends a wait for a backlog that is stuck.

    `finds_time` is for a model that goes by a time field even where `--time` names none.
    """

    rewindable = True
    paths: Sequence[Path] = ()

    def __init__(
        self,
        address: str,
        options: Options,
        decoder: ValueDecoder | None = None,
        stopped: Callable[[], bool] = lambda: False,
        *,
        finds_time: bool = False,
    ) -> None:
        self._address, self._options, self._stopped = Address.parse(address), options.kafka, stopped
        self.finite = options.kafka.until_end
        outputs = [*filter(is_kafka_address, options.targets().values())]
        if any(self._address.is_same_topic(Address.parse(output)) for output in outputs):
            raise UsageError(f"{self._address} is the input, so it cannot be an output too")
        if options.kafka.group and not options.running.state:
            log.warning(
                "--group gets offsets after each snapshot, so without --state it gets none."
            )

        client = make_client(self._address, options.kafka)
        added, entity = MessageFields.of(self._address.topic, options), options.entities.entity
        self._values = ValueReader(options, client.settings, decoder)
        self._as_records = partial(KafkaRecords, added, self._values)
        named = options.fields.time
        by_field = named.casefold() != "@timestamp" if named else finds_time
        self._time_field = TimeField(options.fields, self._as_records) if by_field else None
        self._dating = self._time_field if entity else None
        self._ready: deque[Messages] = deque()  # in their final order, not yet read
        self._time_read: WrittenTime = {}
        self._time_ready: WrittenTime = {}

        may_mute = options.alerts.mute or not self.finite  # A service may be given mutes later.
        fetching = FetchOptions(
            with_keys=bool(outputs or entity or may_mute) or "@key" in added.shown,
            with_schema_ids=bool(self._values.registry),
            until_end=self.finite,
        )
        with ExitStack() as stack, connecting(self._address):
            self._monitor = TopicMonitor(client, options.kafka, stopped)
            stack.callback(self._monitor.close)
            reader = client.reader(fetching)
            stack.callback(reader.close)
            self._reader = MergingReader(
                reader, self._values, self._time_field, until_end=self.finite
            )
            self._ends, self._identity = self._monitor.ends, self._monitor.identity
            self._positions = first_positions(self._monitor, self._ends, options.kafka)
            self._start()
            self._opened = stack.pop_all()

    def read(self, limit: int) -> Records | None:
        if not self._ready and not self._has_ended:
            self._pull(limit)
        parts: list[Messages] = []
        room = BATCH_BYTES
        while self._ready and limit and room > 0:
            messages = self._ready.popleft()
            parts.append(head := messages.head(limit, room))
            if len(head) < len(messages):
                self._ready.appendleft(messages[len(head) :])
            limit, room = limit - len(head), room - head.size()
        messages = Messages.joined(parts or [NO_MESSAGES])
        self._advance(messages)
        return None if not parts and self._has_ended else self._as_records(messages)

    def peek(self, limit: int) -> Iterator[Records]:
        return peeked(self._coming(limit), limit)

    def position(self) -> Position:
        time_field, told = self._time_field, self._values.format
        return {
            "topic": self._address.topic,
            "identity": list(self._identity),
            **positions_as_json(self._positions),
            "values": told and list(told),
            "connect_types": self._values.reads_connect_types,
            "clock": time_field and [list(time_field.names), time_field.format],
            "time": orjson.dumps(self._time_read).decode(),
        }

    def seek(self, position: Position) -> None:
        if position.get("topic") != self._address.topic:
            other = f"the topic {position['topic']}" if "topic" in position else "another input"
            raise UsageError(
                f"this state has read {other}, not {self._address}. To keep its model, pass its "
                "folder to --start-from, with a new --state"
            )
        self._positions = positions_from_json(position)
        self._identity = TopicIdentity(*position["identity"])
        self._values.resume(position["values"] and ValueFormat(*position["values"]))
        self._values.reads_connect_types = position["connect_types"]
        if self._time_field:
            self._time_field.resume(*position["clock"] or ())
        self._time_read = self._time_ready = orjson.loads(position["time"])
        with self._failures_explained():
            checked = self._checked(self._positions)
        self._positions |= checked
        self._start()

    def commit(self, position: Position) -> None:
        own = self._reader.partitions
        self._monitor.commit({number: at for number, at in position["offsets"] if number in own})

    def progress(self) -> Progress:
        lag = sum(
            max(one.end, one.fetched) - self._positions[number].offset
            for number, one in self._reader.partitions.items()
        )
        return Progress(1 - lag / max(self._backlog, 1) if self.finite else None, lag)

    def stop(self) -> None:
        """Nothing is owed: what was fetched but not read is still in the topic."""

    def close(self) -> None:
        self._opened.close()

    @property
    def _has_ended(self) -> bool:
        return self.finite and self._reader.is_drained

    def _coming(self, wanted: int) -> Iterator[Records]:
        shown = 0
        while shown < len(self._ready) or not self._has_ended:
            if shown < len(self._ready):
                yield self._as_records(messages := self._ready[shown])
                shown, wanted = shown + 1, wanted - len(messages)
            else:
                # The backlog ends here, even if a busy topic would never let a poll come up empty.
                if self._reader.is_drained or self._stopped():
                    yield self._as_records(NO_MESSAGES)
                self._pull(wanted)

    def _start(self) -> None:
        self._ready.clear()
        self._reader.clear()
        self._reader.read_from({n: self._positions[n] for n in self._ends}, self._ends)
        buffers = self._reader.partitions.values()
        self._backlog = sum(max(0, one.end - one.fetched) for one in buffers)

    def _checked(self, saved: Positions, diverged: Collection[int] = ()) -> Positions:
        """The positions to go on from. This also takes up the topic's id and ends as they are."""
        monitor, accept_loss = self._monitor, self._options.accept_loss
        checked = checked_positions(
            monitor, saved, self._identity, accept_loss=accept_loss, diverged=diverged
        )
        ends = {n: end for n, end in monitor.ends.items() if n in checked}
        if self.finite:  # it stops at the ends that it saw first, unless the log is shorter now
            ends = {n: min(end, self._ends[n]) for n, end in ends.items() if n in self._ends}
        self._identity, self._ends = monitor.identity, ends
        self._positions = {n: at for n, at in self._positions.items() if n in monitor.leaders}
        return {n: checked[n] for n in ends}

    def _pull(self, wanted: int) -> None:
        """Make more records ready, if there are any."""
        with self._failures_explained():
            try:
                self._follow_topic()
                messages = self._reader.pull(wanted)
            except OutOfRangeError as error:
                # What was fetched may be gone from the broker too, so it is learnt first.
                messages = self._reader.flush()
                if not messages:
                    with suppress(StoppedError):  # The run ends after this read.
                        self._recover([error.partition] if isinstance(error, DivergedError) else [])
        if messages:
            if self._dating:
                self._time_ready = self._dating.date_deletes(messages, self._time_ready)
            self._ready.append(messages)

    def _recover(self, diverged: Collection[int]) -> None:
        buffers = self._reader.partitions
        if not any(one.held for one in buffers.values()):
            checked = self._checked({n: one.position() for n, one in buffers.items()}, diverged)
            self._positions = checked | self._positions
            self._reader.clear()
            self._reader.read_from(checked, self._ends)

    def _follow_topic(self) -> None:
        monitor = self._monitor
        if self._identity.differs(monitor.identity):
            raise OutOfRangeError("the topic was replaced")
        monitor.outage.give_up_if_long()
        if not self.finite and self._ends is not (ends := monitor.ends):
            self._ends, buffers = ends, self._reader.partitions
            if added := sorted(ends.keys() - buffers.keys()):
                log.info(f"Reading new partitions of {self._address.topic} too: {added}.")
                starts = dict.fromkeys(added, PartitionPosition(0))
                self._positions |= starts
                self._reader.read_from(starts, ends)
            for number, end in ends.items():
                buffers[number].end = end

    def _advance(self, read: Messages) -> None:
        lasts = np.full(read.partitions.max(initial=0) + 1, -1)
        np.maximum.at(lasts, read.partitions, np.arange(len(read)))
        for number, row in enumerate(lasts.tolist()):
            if row >= 0:
                self._positions[number] = PartitionPosition.after(read, row)
        if not self._ready:  # so that the position passes offsets that hold no message
            for number, one in self._reader.partitions.items():
                if not one.held:
                    self._positions[number] = one.position()
        if self._dating:
            self._time_read = self._dating.last_written(read, self._time_read)

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise RunError(f"cannot read {self._address}: {error}") from None
