"""A snapshot is a zip file, whose CRCs are its checksum, with two members.

`state.json` holds the format version and the tree. `arrays.bin` holds the tree's arrays end to
end, so that ten thousand small models cost no more to write than one large one.
"""

import io
import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_cluster.errors import UsageError
from stream_cluster.snapshot import version1

FORMAT_VERSION = 2

State = dict[str, Any]

_ARRAY_TAG = "$array"
_BUFFER_BYTES = 1 << 18


class DamagedSnapshotError(UsageError):
    """The file is cut short, corrupted, or not a snapshot."""


def write(path: str | os.PathLike[str], state: State) -> None:
    """Replace `path` atomically and durably: a crash leaves the old file or the new one."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            _pack(file, state)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read(path: str | os.PathLike[str]) -> State:
    with Path(path).open("rb") as file:
        return _unpack(file, str(path))


def dumps(state: State) -> bytes:
    buffer = io.BytesIO()
    _pack(buffer, state)
    return buffer.getvalue()


def loads(data: bytes) -> State:
    return _unpack(io.BytesIO(data), "the snapshot")


def _pack(file: IO[bytes], state: State) -> None:
    # A bare ZipInfo has a fixed date, so equal states give equal bytes.
    with zipfile.ZipFile(file, "w") as archive:
        member: Any = archive.open(zipfile.ZipInfo("arrays.bin"), "w", force_zip64=True)
        with io.BufferedWriter(member, _BUFFER_BYTES) as arrays:
            offset = 0

            def store_array(value: np.ndarray | np.generic) -> object:
                nonlocal offset
                if isinstance(value, np.generic):
                    return value.item()
                reference = {_ARRAY_TAG: [value.dtype.str, value.shape, offset]}
                offset += arrays.write(value.ravel().view(np.uint8).data)
                return reference

            tree = json.dumps({"version": FORMAT_VERSION, "state": state}, default=store_array)
        archive.writestr(zipfile.ZipInfo("state.json"), tree)


def _unpack(file: IO[bytes], name: str) -> State:
    def load_array(node: State) -> object:
        if not isinstance(node.get(_ARRAY_TAG), list):
            return node
        dtype, shape, offset = node[_ARRAY_TAG]
        return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape).copy()

    try:
        with zipfile.ZipFile(file) as archive:
            tree = archive.read("state.json")
            version = json.loads(tree)["version"]
            if version <= FORMAT_VERSION:
                arrays = archive.read("arrays.bin")
                state: State = json.loads(tree, object_hook=load_array)["state"]
                return version1.upgrade(state) if version == 1 else state
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise DamagedSnapshotError(f"{name} is damaged or is not a snapshot ({error})") from None
    raise UsageError(
        f"{name} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}: upgrade stream-cluster"
    )
