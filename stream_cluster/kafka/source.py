"""A topic as a source. Its offsets live in the snapshot, and a group only hears of them."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import (
    ClientError,
    Offsets,
    OutOfRangeError,
    connecting,
    make_client,
)
from stream_cluster.kafka.merging_reader import MergingReader
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.monitor import TopicMonitor
from stream_cluster.kafka.offsets import checked_offsets, first_offsets
from stream_cluster.kafka.records import KafkaRecords, MessageFields
from stream_cluster.kafka.time_field import TimeField, WrittenTime
from stream_cluster.kafka.values import ValueDecoder, as_json
from stream_cluster.options import Options
from stream_cluster.options.kafka import is_kafka_address
from stream_cluster.sources import Position, Progress, Records

log = logging.getLogger("stream_cluster")

OUTAGE_SECONDS = 120.0  # after which a run that should end gives up; a live one never does

_NOTHING = Messages(*(np.empty(0, kind) for kind in (int, int, int, object, object, float)))


class KafkaSource:
    """See `stream_cluster.sources.Source`. `stopped` ends a wait for a backlog that is stuck."""

    rewindable = True
    paths: Sequence[Path] = ()

    def __init__(
        self,
        address: str,
        options: Options,
        decoder: ValueDecoder | None = None,
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self._address, self._options, self._stopped = Address.parse(address), options.kafka, stopped
        self.finite = options.kafka.until_end
        outputs = [*filter(is_kafka_address, options.writing.targets().values())]
        if any(self._address.is_same_topic(Address.parse(output)) for output in outputs):
            raise UsageError(f"{self._address} is the input, so it cannot be an output too")
        if options.kafka.group and not options.running.state:
            log.warning(
                "--group gets offsets after each snapshot, so without --state it gets none."
            )

        layout, deletes = (
            MessageFields.of(self._address.topic, options),
            options.entities.is_message_key,
        )
        self._as_records = partial(KafkaRecords, layout)
        by_field = options.fields.time and options.fields.time.casefold() != "@timestamp"
        self._clock = TimeField(options.fields, self._as_records) if by_field else None
        self._dating = self._clock if deletes else None
        self._ready: deque[Messages] = deque()  # in their final order, not yet read
        self._time_read: WrittenTime = {}
        self._time_ready: WrittenTime = {}

        client = make_client(self._address, options.kafka)
        with ExitStack() as stack, connecting(self._address):
            chosen = [int(number) for number in options.kafka.partitions]
            self._monitor = TopicMonitor(client, chosen, options.kafka.group)
            stack.callback(self._monitor.close)
            reader = client.reader()
            stack.callback(reader.close)
            self._reader = MergingReader(
                reader,
                self._clock,
                partial(as_json, decoder=decoder, deletes=deletes),
                with_keys=bool(outputs) or "@key" in layout.fields,
                until_end=self.finite,
            )
            self._ends = self._monitor.ends
            self._offsets = first_offsets(self._monitor, self._ends, options.kafka)
            self._start()
            self._opened = stack.pop_all()

    def read(self, limit: int) -> Records | None:
        if not self._ready and not self._has_ended:
            self._pull(limit)
        parts: list[Messages] = []
        while self._ready and limit:
            messages = self._ready.popleft()
            if len(messages) > limit:
                self._ready.appendleft(messages[limit:])
            parts.append(messages[:limit])
            limit -= len(parts[-1])
        messages = Messages.joined(parts or [_NOTHING])
        self._advance(messages)
        return None if not parts and self._has_ended else self._as_records(messages)

    def peek(self, limit: int) -> Iterator[Records]:
        shown = 0
        while limit > 0:
            if shown < len(self._ready):
                messages = self._ready[shown][:limit]
                shown, limit = shown + 1, limit - len(messages)
                yield self._as_records(messages)
            elif self._has_ended:
                return
            else:
                # The backlog ends here, even if a busy topic would never let a poll come up empty.
                if self._reader.is_drained or self._stopped():
                    yield self._as_records(_NOTHING)
                self._pull(limit)

    def position(self) -> Position:
        clock = self._clock
        return {
            "topic": self._address.topic,
            "offsets": [list(pair) for pair in sorted(self._offsets.items())],
            "clock": clock and [list(clock.names), clock.format],
            "time": orjson.dumps(self._time_read).decode(),
        }

    def seek(self, position: Position) -> None:
        if position.get("topic") != self._address.topic:
            other = f"the topic {position['topic']}" if "topic" in position else "another input"
            raise UsageError(
                f"this state has read {other}, not {self._address}. To keep its model, pass its "
                "folder to --start-from, with a new --state"
            )
        saved: Offsets = dict(position["offsets"])
        with self._failures_explained():
            self._offsets = saved | self._checked(saved)
        if self._clock and position["clock"]:
            self._clock.names, self._clock.format = position["clock"]
        self._time_read = self._time_ready = orjson.loads(position["time"])
        self._start()

    def commit(self, position: Position) -> None:
        own = self._reader.partitions
        self._monitor.commit({number: at for number, at in position["offsets"] if number in own})

    def progress(self) -> Progress:
        partitions = self._reader.partitions.items()
        lag = sum(max(one.end, one.fetched) - self._offsets[number] for number, one in partitions)
        return Progress(1 - lag / max(self._backlog, 1) if self.finite else None, lag)

    def stop(self) -> None:
        """Nothing is owed: what was fetched but not read is still in the topic."""

    def close(self) -> None:
        self._opened.close()

    @property
    def _has_ended(self) -> bool:
        return self.finite and self._reader.is_drained

    def _start(self) -> None:
        self._ready.clear()
        self._reader.clear()
        self._reader.read_from({n: self._offsets[n] for n in self._ends}, self._ends)
        self._backlog = sum(
            max(0, one.end - one.fetched) for one in self._reader.partitions.values()
        )

    def _checked(self, offsets: Offsets) -> Offsets:
        checked = checked_offsets(self._monitor, self._address.topic, offsets, self._options)
        return {number: checked[number] for number in self._ends}

    def _pull(self, wanted: int) -> None:
        """Make more messages ready, if there are any."""
        with self._failures_explained():
            self._follow_topic()
            try:
                messages = self._reader.pull(wanted)
            except OutOfRangeError:
                # What was fetched may be gone from the broker too, so it is learnt first.
                messages = self._reader.flush()
                fetched = {number: one.fetched for number, one in self._reader.partitions.items()}
                self._reader.read_from(fetched if messages else self._checked(fetched), self._ends)
        if messages:
            if self._dating:
                self._time_ready = self._dating.date_tombstones(messages, self._time_ready)
            self._ready.append(messages)

    def _follow_topic(self) -> None:
        if self.finite:
            since, cause = self._monitor.trouble or (time.monotonic(), "")
            if time.monotonic() - since > OUTAGE_SECONDS:
                raise ClientError(f"no answer for {OUTAGE_SECONDS:.0f} s ({cause})")
        elif self._ends is not (ends := self._monitor.ends):
            self._ends, partitions = ends, self._reader.partitions
            if added := sorted(ends.keys() - partitions.keys()):
                log.info(f"Reading new partitions of {self._address.topic} too: {added}.")
                self._offsets |= dict.fromkeys(added, 0)
                self._reader.read_from(dict.fromkeys(added, 0), ends)
            for number, end in ends.items():
                partitions[number].end = end

    def _advance(self, read: Messages) -> None:
        nexts = np.zeros(read.partitions.max(initial=0) + 1, np.int64)
        np.maximum.at(nexts, read.partitions, read.offsets + 1)
        self._offsets |= {number: at for number, at in enumerate(nexts.tolist()) if at}
        if not self._ready:  # so that the position passes offsets that hold no message
            partitions = self._reader.partitions.items()
            self._offsets |= {number: one.fetched for number, one in partitions if not one.count}
        if self._dating:
            self._time_read = self._dating.last_written(read, self._time_read)

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise RunError(f"cannot read {self._address}: {error}") from None
