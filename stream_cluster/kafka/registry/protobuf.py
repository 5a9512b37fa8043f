"""Protobuf payloads, each after the indexes that say which of its file's messages it is."""

import base64
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import orjson
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import Message

from stream_cluster.formats.json_values import json_text
from stream_cluster.formats.logical_types import meaning

# Serializers do not register the files that every reader is taken to have.
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/\w+\.proto")
_DECIMAL_FILE = {
    "name": "confluent/type/decimal.proto",
    "package": "confluent.type",
    "syntax": "proto3",
    "message_type": [
        {
            "name": "Decimal",
            "field": [
                {"name": "value", "number": 1, "type": "TYPE_BYTES"},
                {"name": "precision", "number": 2, "type": "TYPE_UINT32"},
                {"name": "scale", "number": 3, "type": "TYPE_INT32"},
            ],
        }
    ],
}
_PLAIN_TYPES = (float, int, str, bool)


class ProtobufSchema:
    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._pool, self._references = descriptor_pool.DescriptorPool(), references
        self._added: set[str] = set()
        self._file = self._add(_registered(text, "registered.proto"))

    def as_json(self, payload: bytes) -> bytes:
        count, at = _zigzag(payload, 0)
        index, at = _zigzag(payload, at) if count else (0, at)
        descriptor = list(self._file.message_types_by_name.values())[index]
        for _ in range(count - 1):
            index, at = _zigzag(payload, at)
            descriptor = descriptor.nested_types[index]
        message = message_factory.GetMessageClass(descriptor).FromString(payload[at:])
        return orjson.dumps(_plain_message(message), option=orjson.OPT_NON_STR_KEYS)

    def _add(self, file: Any) -> Any:
        for name in file.dependency:
            if name not in self._added:
                self._added.add(name)
                self._add(self._imported(name))
        return self._pool.AddSerializedFile(file.SerializeToString())

    def _imported(self, name: str) -> Any:
        if name in self._references:
            return _registered(self._references[name], name)
        if _GOOGLE_FILE.fullmatch(name):
            module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
            return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        if name.startswith("confluent/") and name.endswith("/decimal.proto"):
            return descriptor_pb2.FileDescriptorProto(**_DECIMAL_FILE | {"name": name})
        return descriptor_pb2.FileDescriptorProto(name=name)  # as one that has only options


def _registered(text: str, name: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    file.name = name
    return file


def _zigzag(data: bytes, at: int) -> tuple[int, int]:
    """An index, and the place after it."""
    bits = 0
    for size, byte in enumerate(data[at : at + 5]):
        bits |= (byte & 0x7F) << 7 * size
        if byte < 0x80 and not bits & 1:
            return bits >> 1, at + size + 1
        if byte < 0x80:
            break
    raise ValueError("its message index is damaged")


def _plain_message(message: Any) -> object:
    """Unlike the standard JSON form, it keeps zeros, and 64-bit numbers and decimals as numbers."""
    descriptor = message.DESCRIPTOR
    name = descriptor.full_name
    if name == "confluent.type.Decimal":
        return orjson.Fragment(str(meaning("decimal", message.value, {"scale": message.scale})))
    if name == "google.protobuf.Duration":
        return message.seconds + message.nanos / 1e9
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return _plain(descriptor.fields[0], message.value)
    if name in ("google.protobuf.Timestamp", "google.protobuf.Struct", "google.protobuf.Value"):
        return json_format.MessageToDict(message)
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else _plain(field, getattr(message, field.name))
        for field in descriptor.fields
    }


def _plain(field: Any, value: Any) -> object:
    if type(value) in _PLAIN_TYPES:
        symbol = field.enum_type and field.enum_type.values_by_number.get(value)
        return symbol.name if symbol else value
    if isinstance(value, bytes):
        return json_text(value)
    if isinstance(value, Message):
        return _plain_message(value)
    if isinstance(value, Mapping):
        inner = field.message_type.fields_by_name["value"]
        return {key: _plain(inner, value[key]) for key in sorted(value)}
    if field.enum_type or field.message_type or field.type == field.TYPE_BYTES:
        return [_plain(field, item) for item in value]
    return list(value)
