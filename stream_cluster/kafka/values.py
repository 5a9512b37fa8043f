"""From messages' values to records: decode them, unwrap them, and give each record a row."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.messages import read_messages, settle_format
from stream_cluster.formats.records import Records
from stream_cluster.kafka import envelopes
from stream_cluster.kafka.decoder import ValueDecoder, decoded
from stream_cluster.kafka.gathered import Part, UnreadableRecords, gathered
from stream_cluster.kafka.messages import (
    DELETE,
    ROW,
    TEXT,
    UNREADABLE,
    Messages,
    Objects,
    as_objects,
)
from stream_cluster.kafka.settings import Settings
from stream_cluster.options import Options

if TYPE_CHECKING:
    from stream_cluster.kafka.registry import RegistryDecoder

_SAMPLE_VALUES = 200
_VALUES_TO_TELL_TEXT = 10  # a stray line at the start of a live topic must not decide its format
_NAMES_AN_ENVELOPE = re.compile(r"""(^|[\s,('"])(after|before|payload)\.""", re.IGNORECASE)
_NO_VALUE = b"a tombstone, which has no value. With --entity @key, it would delete a point"
_NO_ENTITY = b"a deleted row. With --entity, it would delete a point"
_FRAMED = "it is framed for a schema registry (Avro, Protobuf or JSON): give --schema-registry URL"


class ValueFormat(NamedTuple):
    """It is told once and kept in the position, so that records never depend on their batch."""

    format: str | None
    records: str | None
    has_envelopes: bool


WHOLE_JSON = ValueFormat("jsonl", ".", False)  # each value is one record, as it stands


class ValueReader:
    def __init__(self, options: Options, settings: Settings, decoder: ValueDecoder | None) -> None:
        self._reading, self._decoder, self._entities = options.reading, decoder, options.entities
        self._keeps_envelopes = bool(
            options.reading.records
            or _NAMES_AN_ENVELOPE.search(f"{options.fields} {self._entities}")
        )
        self.format: ValueFormat | None = None
        self.registry: RegistryDecoder | None = None
        if url := options.kafka.schema_registry:
            if decoder:
                raise UsageError("give either a decoder or --schema-registry, not both")
            with needed("registry", UsageError):
                from stream_cluster.kafka import registry
            self.registry = registry.RegistryDecoder(
                url, settings, as_json=bool(options.reading.records)
            )

    @property
    def is_settled(self) -> bool:
        return self.format is not None

    @property
    def is_log(self) -> bool:
        return (self.format or WHOLE_JSON).format != "jsonl"

    def resume(self, told: ValueFormat | None) -> None:
        """Go on in the format that was told before, unless an option now names another."""
        given = self._reading
        is_overridden = told and (
            given.format not in (None, "json", told.format)
            or given.records not in (None, told.records)
        )
        self.format = None if is_overridden else told

    def decoded(self, messages: Messages) -> Messages | None:
        """With each value as text, or marked by its kind. None while the registry is down."""
        has_blanks = not all(messages.values.tolist())
        if not (has_blanks or self.registry or self._decoder):
            return messages
        messages = _writable(messages)
        if has_blanks:
            is_tombstone = np.array([value is None for value in messages.values])
            if (keys := self._keys_as_text(messages[np.flatnonzero(is_tombstone)])) is None:
                return None
            # Until it is unwrapped, a tombstone's value is its key.
            messages.kinds[is_tombstone], messages.values[is_tombstone] = DELETE, keys
        if decoder := self._decoder:
            _rewrite(messages, messages.kinds == TEXT, lambda value: decoded(value, decoder))
        if self.registry and not self.registry.decode(messages.values, messages.kinds):
            return None
        return messages

    def settle(self, sample: Messages) -> None:
        texts = filter(None, sample.values[sample.kinds == TEXT])
        values = list(islice(filterfalse(_is_framed, texts), _SAMPLE_VALUES))
        if not self._keeps_envelopes and any(map(envelopes.is_envelope, values)):
            self.format = WHOLE_JSON._replace(has_envelopes=True)
        elif values:
            reading = settle_format(values, self._reading)
            is_guess = reading.format == "text" != self._reading.format
            if not is_guess or len(values) >= _VALUES_TO_TELL_TEXT:
                self.format = ValueFormat(reading.format, reading.records, False)

    def split(self, messages: Messages) -> Messages:
        """With a row for each record."""
        told = self.format or WHOLE_JSON
        if told.has_envelopes or (messages.kinds == DELETE).any():
            messages = self._unwrapped(_writable(messages), told)
        if told.format != "jsonl" or told.records == WHOLE_JSON.records:
            return messages
        counts, may_be_many = np.ones(len(messages), np.int32), messages.kinds == TEXT
        if not told.records:  # Only a list can hold several, and to read every value costs.
            may_be_many &= messages.values.astype("S1") == b"["
        if may_be_many.any():
            counts[may_be_many] = self._read(messages.values[may_be_many].tolist())[1]
        if counts.max() == 1:
            return messages
        rows = np.repeat(np.arange(len(messages)), counts)
        indexes = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        return replace(messages[rows], indexes=indexes.astype(np.int32), counts=counts[rows])

    def records(self, messages: Messages) -> Records:
        kinds = messages.kinds
        if not len(messages) or (kinds == kinds[0]).all():
            return self._of_one_kind(messages, kinds[0] if len(kinds) else ROW)
        groups = {kind: np.flatnonzero(kinds == kind) for kind in np.unique(kinds).tolist()}
        return gathered(
            [Part(self._of_one_kind(messages[rows], kind), rows) for kind, rows in groups.items()]
        )

    def better_reason(self, value: bytes | None) -> str | None:
        """Why this value could not be read, if there is more to say than its format can."""
        is_undecoded = not self.registry and not self._decoder
        return _FRAMED if is_undecoded and value and _is_framed(value) else None

    def _keys_as_text(self, tombstones: Messages) -> Objects | None:
        """They are needed only where the entity is a field, which a change event's key holds."""
        entities = self._entities
        if tombstones.keys is None or not entities.entity or entities.is_message_key:
            return as_objects([b""] * len(tombstones))
        keys = as_objects([key or b"" for key in tombstones.keys])
        return self.registry.keys_as_json(keys) if self.registry else keys

    def _unwrapped(self, messages: Messages, told: ValueFormat) -> Messages:
        is_tombstone = messages.kinds == DELETE
        if told.has_envelopes or self._entities.is_message_key:
            _rewrite(messages, is_tombstone, lambda key: (DELETE, envelopes.key_fields(key)))
        else:
            _rewrite(messages, is_tombstone, lambda _: (UNREADABLE, _NO_VALUE))
        if told.has_envelopes:
            _rewrite(messages, messages.kinds == TEXT, envelopes.unwrapped)
            if not self._entities.entity:
                _rewrite(messages, messages.kinds == DELETE, lambda _: (UNREADABLE, _NO_ENTITY))
        return messages

    def _of_one_kind(self, messages: Messages, kind: int) -> Records:
        if kind == UNREADABLE:
            return UnreadableRecords(messages.originals.tolist(), messages.values.tolist())
        if kind in (ROW, DELETE):
            return JsonRecords.of(messages.values.tolist())
        if kind != TEXT:
            assert self.registry
            return self.registry.records(kind, messages.values.tolist())
        if messages.counts.max() == 1:
            return self._read(messages.values.tolist())[0]
        # Each message is read once, however many of its records are here.
        ids = messages.offsets * (messages.partitions.max() + 1) + messages.partitions
        _, firsts, owners = np.unique(ids, return_index=True, return_inverse=True)
        records, counts = self._read(messages.values[firsts].tolist())
        picked = (np.cumsum(counts) - counts)[owners] + messages.indexes
        return gathered([Part(records, np.arange(len(messages)), picked)])

    def _read(self, values: list[bytes]) -> tuple[Records, Ints]:
        told = self.format or WHOLE_JSON
        reading = replace(self._reading, format=told.format, records=told.records)
        return read_messages(values, reading)


def _is_framed(value: bytes) -> bool:
    return len(value) >= 5 and value[0] <= 1


def _writable(messages: Messages) -> Messages:
    return replace(messages, values=messages.values.copy(), kinds=messages.kinds.copy())


def _rewrite(messages: Messages, rows: Flags, make: Callable[[bytes], tuple[int, bytes]]) -> None:
    if rows.any():
        kinds, values = zip(*map(make, messages.values[rows]), strict=True)
        messages.kinds[rows], messages.values[rows] = kinds, as_objects(values)
