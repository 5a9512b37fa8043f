"""Messages as a batch of records, with fields for what lies outside their values."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.names import match_names
from stream_cluster.formats.numerals import read_numbers
from stream_cluster.formats.records import Columns, Records, Wanted
from stream_cluster.kafka.messages import DELETE, Messages
from stream_cluster.kafka.values import ValueReader
from stream_cluster.options import Options
from stream_cluster.options.conditions import parse_conditions
from stream_cluster.options.running import TOMBSTONE_FIELD

_MESSAGE_FIELDS = ("@key", "@timestamp", "@partition", TOMBSTONE_FIELD)


class MessageFields(NamedTuple):
    topic: str
    shown: Sequence[str]  # those that a whole record has. Any can be asked for as a column
    tombstone: dict[str, str]  # what a delete's fields read as, so that it meets --delete-when

    @classmethod
    def of(cls, topic: str, options: Options) -> Self:
        """A record shows the fields that an option names. An earlier model may name any."""
        entities, named = options.entities, set(map(str.casefold, options.named_fields()))
        if entities.entity:
            named.add(TOMBSTONE_FIELD)
        shown = [name for name in _MESSAGE_FIELDS if name in named or options.running.start_from]
        met = [*options.fields.where, entities.delete_when] if entities.delete_when else []
        conditions = [one for text in met for one in parse_conditions(text, "--where")]
        return cls(topic, shown, {c.field: c.value for c in conditions if c.operator == "="})


class KafkaRecords(Records):
    def __init__(self, added: MessageFields, values: ValueReader, messages: Messages) -> None:
        self._added, self._values, self._messages = added, values, messages

    @cached_property
    def positions(self) -> pl.Series:  # type: ignore[override]
        partitions = self._messages.partitions
        prefixes = [f"{self._added.topic}/{n}/" for n in range(partitions.max(initial=0) + 1)]
        offsets = pl.Series(self._messages.offsets).cast(pl.String)
        positions = pl.Series("position", prefixes).gather(partitions) + offsets
        if (is_one_of_many := self._messages.counts > 1).any():
            indexes = pl.Series(self._messages.indexes).cast(pl.String)
            return (positions + "/" + indexes).zip_with(pl.Series(is_one_of_many), positions)
        return positions

    @property
    def header(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._inner.header if self._values.is_log else ()

    @cached_property
    def _inner(self) -> Records:
        return self._values.records(self._messages)

    def __len__(self) -> int:
        return len(self._messages)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self._added, self._values, self._messages[start:stop])

    def _narrow(self, start: int, stop: int) -> None:
        vars(self).pop("_inner", None)
        self._messages = self._messages[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        own_texts = [name for name in wanted.texts if name not in _MESSAGE_FIELDS]
        numbers, texts, broken = self._inner.columns(Wanted(wanted.numbers, own_texts))
        for given, index in match_names(list(self._added.tombstone), own_texts).items():
            name, tombstones = own_texts[index], self._field(TOMBSTONE_FIELD)
            texts[name] = texts[name].set(tombstones, self._added.tombstone[given])
        for name in _MESSAGE_FIELDS:
            if name in wanted.texts:
                texts[name] = self._field(name).cast(pl.String)
            if name in wanted.numbers:
                spelled = read_numbers(self._field(name).cast(pl.String), wanted.numbers[name])
                numbers = np.require(numbers, requirements="W")
                numbers[:, wanted.spans()[name]] = spelled
        for row in broken:
            broken[row] = self._values.better_reason(self._messages.originals[row]) or broken[row]
        return Columns(numbers, texts, broken)

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        return self._inner.other_numbers(known)

    def texts(self, rows: Sequence[int]) -> list[str]:
        return self._taken(rows)._inner.texts(range(len(rows)))

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        chosen = self._taken(rows)
        records = chosen._inner.parsed(range(len(rows)))
        for name in self._added.shown:
            for record, value in zip(records, chosen._field(name), strict=True):
                if record is not None:
                    record[name] = value
        return records

    def message_keys(self, rows: Ints) -> list[bytes | None]:
        keys = self._messages.keys
        return [None] * len(rows) if keys is None else list(keys[rows])

    def sizes(self) -> Ints:
        return self._messages.sizes

    def _taken(self, rows: Sequence[int]) -> Self:
        return type(self)(self._added, self._values, self._messages[np.array(rows, np.int64)])

    def _field(self, name: str) -> pl.Series:
        messages = self._messages
        if name == "@key":
            keys = self.message_keys(np.arange(len(self)))
            return pl.Series(list(map(_key_text, keys)), dtype=pl.String)
        if name == TOMBSTONE_FIELD:
            return pl.Series(messages.kinds == DELETE)
        if name == "@timestamp":
            return pl.Series(messages.timestamps).replace(-1, None)
        return pl.Series(messages.partitions)


def _key_text(key: bytes | None) -> str | None:
    """A key that is not UTF-8, such as a Java long or a UUID, is spelled in hexadecimal."""
    if key is None:
        return None
    try:
        return key.decode()
    except UnicodeDecodeError:
        return f"0x{key.hex()}"
