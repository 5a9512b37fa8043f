"""A framed value is byte 0 and a 4-byte id, or byte 1 and a 16-byte GUID, and then its payload."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from uuid import UUID

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.common.outage import ClientError, Outage
from stream_cluster.errors import RunError
from stream_cluster.formats.frames import FrameRecords
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.records import Records
from stream_cluster.kafka.messages import (
    NO_SCHEMA,
    TEXT,
    TOMBSTONE,
    UNREADABLE,
    Messages,
    Objects,
    as_objects,
)
from stream_cluster.kafka.registry.avro import AvroSchema
from stream_cluster.kafka.registry.avro_columns import FlatSchema, flat_schema
from stream_cluster.kafka.registry.client import RegistryClient, UnknownSchemaError
from stream_cluster.kafka.registry.protobuf import ProtobufSchema
from stream_cluster.kafka.settings import Settings
from stream_cluster.kafka.unreadable import UnreadableRecords, interleaved
from stream_cluster.options import Options

_PREFIX_BYTES = {0: 5, 1: 17}  # by the first byte
_SECONDS_BETWEEN_TRIES = 1.0


class _Schema(NamedTuple):
    name: str
    prefix_bytes: int
    payload_as_json: Callable[[bytes], bytes]
    flat: FlatSchema | None = None

    def as_json(self, value: bytes) -> tuple[int, bytes]:
        """The kind and the value of what a message holds."""
        try:
            return TEXT, self.payload_as_json(value[self.prefix_bytes :])
        except EOFError:  # whose text has an address in memory
            return UNREADABLE, f"it does not fit {self.name}: it ends too soon".encode()
        except Exception as error:  # the libraries raise many kinds, and none does any I/O
            cause = str(error)[:200] or type(error).__name__
            return UNREADABLE, f"it does not fit {self.name}: {cause}".encode(errors="replace")


class RegistryDecoder:
    """Each message is read with the schema that wrote it."""

    def __init__(self, options: Options, settings: Settings) -> None:
        url = str(options.kafka.schema_registry)
        self._client = RegistryClient(url, settings)
        self._needs_json = bool(options.reading.records)  # which is a path in JSON
        self._outage = Outage(f"the schema registry at {url}", gives_up=options.kafka.until_end)
        self._schemas: list[_Schema] = []
        self._kinds: dict[bytes, int] = {}  # by prefix: one more than the place in `_schemas`
        self._next_try = 0.0

    def decode(self, messages: Messages, connect_types: Mapping[str, str]) -> bool:
        """Turn framed values into JSON in place, or mark those that `records` can read as they are.

        False if the registry is needed and does not answer.
        """
        is_key = messages.kinds == TOMBSTONE
        groups = dict(
            _by_prefix(messages.values, np.flatnonzero(is_key | (messages.kinds == TEXT)))
        )
        if not all(self._fetch(prefix, connect_types) for prefix in groups):
            return False
        for prefix, rows in groups.items():
            if prefix not in self._kinds:
                is_id = prefix[0] == 1 or int.from_bytes(prefix[1:], signed=True) > 0
                messages.kinds[rows] = NO_SCHEMA if is_id else UNREADABLE
                messages.values[rows] = f"the registry has no {_name(prefix)}".encode()
                continue
            schema = self._schemas[self._kinds[prefix] - 1]
            if schema.flat:
                messages.kinds[rows] = self._kinds[prefix]
            messages.rewrite(rows[is_key[rows]] if schema.flat else rows, schema.as_json)
        messages.kinds[is_key & (messages.kinds == TEXT)] = TOMBSTONE
        return True

    def records(self, kind: int, values: list[bytes]) -> Records:
        """The values of one flat schema. A row that is out of the ordinary is read on its own."""
        schema = self._schemas[kind - 1]
        assert schema.flat
        frame, is_read = schema.flat.read(values, schema.prefix_bytes)
        if is_read.all():
            return FrameRecords(frame)
        others = np.flatnonzero(~is_read)
        kinds, texts = zip(*(schema.as_json(values[row]) for row in others), strict=True)
        is_json, outcomes = np.equal(kinds, TEXT), as_objects(texts)
        originals = [values[row] for row in others[~is_json]]
        return interleaved(
            [
                (FrameRecords(frame.filter(is_read)), np.flatnonzero(is_read)),
                (JsonRecords.of(outcomes[is_json].tolist()), others[is_json]),
                (UnreadableRecords(originals, outcomes[~is_json].tolist()), others[~is_json]),
            ]
        )

    def _fetch(self, prefix: bytes, connect_types: Mapping[str, str]) -> bool:
        """Whether the registry has answered. A schema that it lacks is asked for again later."""
        if prefix in self._kinds:
            return True
        if time.monotonic() < self._next_try:
            return False
        try:
            self._schemas.append(self._load(prefix, connect_types))
            self._kinds[prefix] = len(self._schemas)
        except UnknownSchemaError:
            pass
        except ClientError as error:
            self._outage.failed(error)
            self._outage.give_up_if_long()
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            return False
        self._outage.ended()
        return True

    def _load(self, prefix: bytes, connect_types: Mapping[str, str]) -> _Schema:
        place = "ids" if prefix[0] == 0 else "guids"
        found, name = self._client.schema(f"schemas/{place}/{_id(prefix)}"), _name(prefix)
        if found.type == "JSON":
            return _Schema(name, len(prefix), bytes)
        # A schema that cannot be used is no fault of its messages, so they are not rejected.
        failure = f"cannot use {name} of the registry at {self._client.url}"
        try:
            references = {name: one.text for name, one in self._client.references(found)}
        except UnknownSchemaError:
            raise RunError(f"{failure}: it refers to a schema that the registry lacks") from None
        try:
            if found.type == "PROTOBUF":
                return _Schema(name, len(prefix), ProtobufSchema(found.text, references).as_json)
            avro = AvroSchema(found.text, references.values(), connect_types)
        except Exception as error:
            raise RunError(f"{failure}: {str(error)[:200]}") from None
        flat = None if self._needs_json else flat_schema(avro.parsed, avro.named)
        return _Schema(name, len(prefix), avro.as_json, flat)


def _by_prefix(values: Objects, rows: Ints) -> Iterator[tuple[bytes, Ints]]:
    """The framed ones among these rows, schema by schema."""
    heads = values[rows].astype("S5")
    for first_byte, size in _PREFIX_BYTES.items():
        is_framed = (heads.view(np.uint8)[::5] == first_byte) & (heads != b"")
        left = rows[is_framed]
        prefixes = heads[is_framed] if size == 5 else values[left].astype(f"S{size}")
        while len(left):
            is_same = prefixes == prefixes[0]
            yield bytes(prefixes[0]).ljust(size, b"\0"), left[is_same]
            left, prefixes = left[~is_same], prefixes[~is_same]


def _id(prefix: bytes) -> int | UUID:
    return int.from_bytes(prefix[1:], signed=True) if prefix[0] == 0 else UUID(bytes=prefix[1:])


def _name(prefix: bytes) -> str:
    return f"schema {_id(prefix)}"
