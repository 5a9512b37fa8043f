"""A snapshot is a zip file, whose CRCs are its checksum, with two members.

`state.json` holds the format version and the tree. `arrays.bin` holds the tree's arrays end to
end, so that ten thousand small models cost no more to write than one large one.
"""

import fcntl
import io
import json
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_cluster.errors import UsageError
from stream_cluster.snapshot import version1, version2

FORMAT_VERSION = 3

State = dict[str, Any]

# What reading a tree of the wrong form can raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)

_UPGRADES = (version1.upgrade, version2.upgrade)  # each to the next version
_OWNER_ONLY = 0o600
_ARRAY_TAG = "$array"
_BUFFER_BYTES = 1 << 18


class DamagedSnapshotError(UsageError):
    """The file is cut short, corrupted, or not a snapshot."""


def write(path: str | os.PathLike[str], state: State) -> None:
    """Replace `path` atomically and durably: a crash leaves the old file or the new one.

    Only the owner can read it, since it may hold users' records.
    """
    path = Path(path)
    temporary = path.with_name(f".{path.name}.tmp")
    with _opened_alone(temporary) as file:
        try:
            _pack(file, state)
            file.flush()
            os.fsync(file.fileno())
            temporary.replace(path)
        except BaseException:
            if _is_at(file, temporary):
                temporary.unlink()
            raise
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


@contextmanager
def _opened_alone(path: Path) -> Iterator[IO[bytes]]:
    """An empty file, for which other threads and processes wait their turn.

    With a name for each writer they would not have to, but every crash would leave a file behind.
    """
    while True:
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
        with os.fdopen(os.open(path, flags, _OWNER_ONLY), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                if _is_at(file, path):  # If not, the writer before this one has renamed it.
                    file.truncate()
                    with suppress(OSError):  # Not every file system has modes.
                        os.fchmod(file.fileno(), _OWNER_ONLY)  # A crash may have left it.
                    yield file
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it to a forked child.


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _pack(file: IO[bytes], state: State) -> None:
    # A bare ZipInfo has a fixed date, so equal states give equal bytes.
    with zipfile.ZipFile(file, "w") as archive:
        member: Any = archive.open(zipfile.ZipInfo("arrays.bin"), "w", force_zip64=True)
        with io.BufferedWriter(member, _BUFFER_BYTES) as arrays:
            offset = 0

            def store_array(value: np.ndarray | np.generic | Callable[[], object]) -> object:
                nonlocal offset
                if callable(value):  # A part made only now, so that few are in memory at once.
                    return value()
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
        if min(shape, default=0) < 0:
            raise ValueError(f"an array has the shape {shape}")
        return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape).copy()

    try:
        with zipfile.ZipFile(file) as archive:
            tree = archive.read("state.json")
            version = json.loads(tree)["version"]
            if version <= FORMAT_VERSION:
                arrays = archive.read("arrays.bin")
                state: State = json.loads(tree, object_hook=load_array)["state"]
                for upgrade in _UPGRADES[version - 1 :]:
                    state = upgrade(state)
                return state
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, *MALFORMED) as error:
        raise DamagedSnapshotError(f"{name} is damaged or is not a snapshot ({error})") from None
    raise UsageError(
        f"{name} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}: upgrade stream-cluster"
    )
