"""Messages as a batch of records, with fields for what lies outside their values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.names import match_names
from stream_cluster.formats.numerals import read_numbers
from stream_cluster.formats.records import Columns, Records, Wanted
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.values import Tombstone, Unreadable
from stream_cluster.options import Options
from stream_cluster.options.conditions import parse_condition
from stream_cluster.options.running import TOMBSTONE_FIELD

_MESSAGE_FIELDS = ("@key", "@timestamp", "@partition", TOMBSTONE_FIELD)


class MessageFields(NamedTuple):
    topic: str
    fields: Sequence[str]  # the message's own that are added to each record
    tombstone: dict[str, str]  # what a tombstone's fields read as, so that it deletes its point

    @classmethod
    def of(cls, topic: str, options: Options) -> Self:
        """A field is added only if an option names it. An earlier model may name any."""
        entities = options.entities
        named = f"{options.fields} {entities}".casefold()
        fields = [name for name in _MESSAGE_FIELDS if name in named or options.running.start_from]
        met = [*options.fields.where, entities.delete_when] if entities.is_message_key else []
        return cls(
            topic, fields, dict(parse_condition(text, "--where")[::2] for text in met if text)
        )


class KafkaRecords(Records):
    """Values are read as JSON Lines are."""

    def __init__(self, layout: MessageFields, messages: Messages) -> None:
        self._layout, self._messages, self._fields = layout, messages, layout.fields

    @cached_property
    def positions(self) -> pl.Series:  # type: ignore[override]
        partitions = self._messages.partitions
        prefixes = [f"{self._layout.topic}/{n}/" for n in range(partitions.max(initial=0) + 1)]
        offsets = pl.Series(self._messages.offsets).cast(pl.String)
        return pl.Series("position", prefixes).gather(partitions) + offsets

    @cached_property
    def _json(self) -> JsonRecords:
        return JsonRecords.of(self._messages.values.tolist())

    def __len__(self) -> int:
        return len(self._messages)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self._layout, self._messages[start:stop])

    def _narrow(self, start: int, stop: int) -> None:
        vars(self).pop("_json", None)
        self._messages = self._messages[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        own_texts = [name for name in wanted.texts if name not in self._fields]
        numbers, texts, broken = self._json.columns(Wanted(wanted.numbers, own_texts))
        for given, index in match_names(list(self._layout.tombstone), own_texts).items():
            name, tombstones = own_texts[index], self._field(TOMBSTONE_FIELD)
            texts[name] = texts[name].set(tombstones, self._layout.tombstone[given])
        for name in self._fields:
            if name in wanted.texts:
                texts[name] = self._field(name).cast(pl.String)
            if name in wanted.numbers:
                spelled = read_numbers(self._field(name).cast(pl.String), wanted.numbers[name])
                numbers = np.require(numbers, requirements="W")
                numbers[:, wanted.spans()[name]] = spelled
        for row in broken:
            if isinstance(value := self._messages.values[row], Unreadable):
                broken[row] = value.reason
        return Columns(numbers, texts, broken)

    def texts(self, rows: Sequence[int]) -> list[str]:
        values = self._messages.values[list(rows)].tolist()
        originals = [value.original if isinstance(value, Unreadable) else value for value in values]
        return JsonRecords.of(originals).texts(range(len(rows)))

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        chosen = KafkaRecords(self._layout, self._messages[np.array(rows, np.int64)])
        records = chosen._json.parsed(range(len(rows)))
        for name in self._fields:
            for record, value in zip(records, chosen._field(name), strict=True):
                if record is not None:
                    record[name] = value
        return records

    def message_keys(self, rows: Ints) -> list[bytes | None]:
        return list(self._messages.keys[rows])

    def digest(self, before: int) -> int:
        return self._json.digest(before)

    def _field(self, name: str) -> pl.Series:
        messages = self._messages
        if name == "@key":
            return pl.Series(list(map(_key_text, messages.keys)), dtype=pl.String)
        if name == TOMBSTONE_FIELD:
            return pl.Series(
                [type(value) is Tombstone for value in messages.values], dtype=pl.Boolean
            )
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
