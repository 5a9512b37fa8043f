"""From messages' values to records: decode them, unwrap them, and give each record a row."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import filterfalse, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import orjson

from stream_cluster.common.arrays import Ints
from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.formats.catalogue import (
    JSON_NAMES,
    SAMPLE_FORMATS,
    read_messages,
    settle_format,
)
from stream_cluster.formats.combined import Concatenated
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.logical_types import CONNECT_DECIMAL, CONNECT_TYPES
from stream_cluster.formats.records import Records
from stream_cluster.formats.refusals import UNREADABLE_BINARY, refusal
from stream_cluster.kafka.decoder import ValueDecoder, decoded
from stream_cluster.kafka.envelopes import key_fields, needs_unwrapping, unwrapped
from stream_cluster.kafka.messages import (
    DELETE,
    PLAIN,
    ROW,
    TEXT,
    TOMBSTONE,
    TRUNCATE,
    UNREADABLE,
    Messages,
)
from stream_cluster.kafka.missing_schemas import MissingSchemas
from stream_cluster.kafka.settings import Settings
from stream_cluster.kafka.unreadable import UnreadableRecords, interleaved
from stream_cluster.options import Options
from stream_cluster.options.running import EVERY_ENTITY

if TYPE_CHECKING:
    from stream_cluster.kafka.registry.framing import RegistryDecoder

_SAMPLE_VALUES = 200
_VALUES_TO_TELL_TEXT = 10  # a stray line at the start of a live topic must not decide its format
_NO_ENTITY = b"a tombstone or a deleted row. With --entity, it would delete a point"
_NO_KEY_FIELDS = b"a tombstone whose key has no fields. With --entity @key, it would delete a point"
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
        named = (name.casefold().partition(".") for name in options.named_fields())
        self._named_objects = {outer for outer, _, inner in named if inner}
        self.format: ValueFormat | None = None
        self._first_values: list[bytes] = []  # while they are too few to tell the format
        self._missing = MissingSchemas(accepts_loss=options.kafka.accept_loss)
        # If not, of Connect's logical types only decimals are read.
        self.reads_connect_types = True
        self.registry: RegistryDecoder | None = None
        if options.kafka.schema_registry:
            if decoder:
                raise UsageError("give either a decoder or --schema-registry, not both")
            with needed("registry", UsageError):
                from stream_cluster.kafka.registry import framing
            self.registry = framing.RegistryDecoder(options, settings)

    @property
    def _types(self) -> Mapping[str, str]:
        return CONNECT_TYPES if self.reads_connect_types else CONNECT_DECIMAL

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
            given.format not in (None, *JSON_NAMES, told.format)
            or given.records not in (None, told.records)
        )
        self.format, self._first_values = None if is_overridden else told, []

    def decoded(self, messages: Messages) -> Messages | None:
        """With each value as text, or marked by its kind. None while the registry is down."""
        # Connect's JSON converter may write a missing value as `null`.
        tombstones = messages.blanks(None) if self.is_log else messages.blanks(None, b"null")
        if not (tombstones or self.registry or self._decoder):
            return messages
        messages = messages.writable()
        messages.kinds[tombstones] = TOMBSTONE
        for row in tombstones:
            messages.values[row] = self._key_with_fields(messages, row)
        if decoder := self._decoder:
            messages.rewrite(messages.kinds == TEXT, lambda value: decoded(value, decoder))
        if self.registry and not self.registry.decode(messages, self._types):
            return None
        self._missing.reject_or_stop(messages)
        return messages

    def settle(self, sample: Messages) -> None:
        texts = filter(None, sample.values[sample.kinds == TEXT])
        values = self._first_values
        values += islice(filterfalse(_is_binary, texts), _SAMPLE_VALUES)
        if not self._reading.records and any(map(needs_unwrapping, values)):
            self.format = WHOLE_JSON._replace(has_envelopes=True)
        elif values:
            reading = settle_format(values, self._reading)
            is_guess = reading.format == "text" and self._reading.format != "text"
            if not is_guess or len(values) >= _VALUES_TO_TELL_TEXT:
                self.format = ValueFormat(reading.format, reading.records, False)

    def split(self, messages: Messages) -> Messages:
        """With a row for each record."""
        told = self.format or WHOLE_JSON
        if not self.format and self._first_values:
            messages = messages.writable()
            messages.rewrite(messages.kinds == TEXT, _as_plain_unless_json)
        if told.has_envelopes or (messages.kinds == TOMBSTONE).any():
            messages = self._unwrapped(messages.writable(), told)
        is_samples = told.format in SAMPLE_FORMATS
        if not is_samples and (told.format != "jsonl" or told.records == WHOLE_JSON.records):
            return messages
        counts, may_be_many = np.ones(len(messages), np.int32), messages.kinds == TEXT
        if not (
            told.records or is_samples
        ):  # Only a list can hold several, and to read every value costs.
            may_be_many &= messages.values.astype("S1") == b"["
        if may_be_many.any():
            counts[may_be_many] = self._read(messages.values[may_be_many].tolist())[1]
        if counts.max() == 1:
            return messages
        rows = np.repeat(np.arange(len(messages)), counts)
        indexes = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        split = replace(messages, counts=counts, sizes=messages.sizes // counts)[rows]
        return replace(split, indexes=indexes.astype(np.int32))

    def records(self, messages: Messages) -> Records:
        kinds = messages.kinds
        if not len(messages) or (kinds == kinds[0]).all():
            return self._of_one_kind(messages, kinds[0] if len(kinds) else ROW)
        groups = {kind: np.flatnonzero(kinds == kind) for kind in np.unique(kinds).tolist()}
        return interleaved(
            [(self._of_one_kind(messages[rows], kind), rows) for kind, rows in groups.items()]
        )

    def better_reason(self, value: bytes | None) -> str | None:
        """Why this value could not be read, if there is more to say than its format can."""
        is_undecoded = not self.registry and not self._decoder
        if not (is_undecoded and value):
            return None
        return refusal(UNREADABLE_BINARY, value[:512]) or (_FRAMED if _is_framed(value) else None)

    def _key_with_fields(self, messages: Messages, row: int) -> bytes:
        """A key is read only where the entity is a field, which a change event's key holds."""
        if messages.keys is None or not self._entities.entity or self._entities.is_message_key:
            return b""
        return messages.keys[row] or b""

    def _unwrapped(self, messages: Messages, told: ValueFormat) -> Messages:
        kinds, entity = messages.kinds, self._entities.entity
        if told.has_envelopes:
            is_text, types, named = kinds == TEXT, self._types, self._named_objects
            messages.rewrite(is_text, lambda value: unwrapped(value, types, named))
            for row in np.flatnonzero(is_text & (kinds == TOMBSTONE)).tolist():
                messages.values[row] = self._key_with_fields(messages, row)
        if not entity:
            is_delete = np.isin(kinds, [DELETE, TOMBSTONE, TRUNCATE])
            messages.rewrite(is_delete, lambda _: (UNREADABLE, _NO_ENTITY))
        elif messages.keys is not None:
            messages.rewrite(kinds == TOMBSTONE, self._as_delete)
            messages.keys[kinds == TRUNCATE] = EVERY_ENTITY.encode()
            messages.rewrite(
                kinds == TRUNCATE, lambda _: (DELETE, orjson.dumps({entity: EVERY_ENTITY}))
            )
        return messages

    def _as_delete(self, key: bytes) -> tuple[int, bytes]:
        fields = b"{}" if self._entities.is_message_key else key_fields(key, self._types)
        return (DELETE, fields) if fields else (UNREADABLE, _NO_KEY_FIELDS)

    def _of_one_kind(self, messages: Messages, kind: int) -> Records:
        if kind == UNREADABLE:
            return UnreadableRecords(messages.originals.tolist(), messages.values.tolist())
        if kind in (ROW, DELETE):
            return JsonRecords.of(messages.values.tolist())
        if kind == PLAIN:
            reading = settle_format(self._first_values[:1], replace(self._reading, format="text"))
            return read_messages(messages.values.tolist(), reading)[0]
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
        return Concatenated([records], picked)

    def _read(self, values: list[bytes]) -> tuple[Records, Ints]:
        told = self.format or WHOLE_JSON
        reading = replace(self._reading, format=told.format, records=told.records)
        return read_messages(values, reading)


def _as_plain_unless_json(value: bytes) -> tuple[int, bytes]:
    return TEXT if value.lstrip()[:1] in (b"{", b"") or _is_binary(value) else PLAIN, value


def _is_binary(value: bytes) -> bool:
    return b"\0" in value or _is_framed(value)


def _is_framed(value: bytes) -> bool:
    return len(value) >= 5 and value[0] <= 1
