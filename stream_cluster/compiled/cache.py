"""Compiled kernels on disk: a checksummed file for each, named after all that shaped it."""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (stream_cluster[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 4


class KernelFiles:
    """The files of one function. A variant is a set of argument types on one kind of processor."""

    def __init__(self, function: Callable[..., Any]) -> None:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        digest = _digest_of_sources(Path(function.__code__.co_filename))
        self.folder = Path(numba.config.CACHE_DIR or caches, "stream-cluster", digest)
        self._name = function.__name__
        self._enclosed = [cell.cell_contents for cell in function.__closure__ or ()]

    def load(self, variant: object) -> Any:
        """None if the file is missing or damaged."""
        with contextlib.suppress(OSError):
            content = self._path(variant).read_bytes()
            pickled = content[_CHECKSUM_BYTES:]
            if pickled and content[:_CHECKSUM_BYTES] == _checksum(pickled):
                return pickle.loads(pickled)
        _announce_compiling()
        return None

    def save(self, variant: object, pickled: bytes) -> None:
        """With nowhere to write, every process compiles for itself."""
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._path(variant).write_bytes(_checksum(pickled) + pickled)

    def _path(self, variant: object) -> Path:
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = repr((variant, self._enclosed, tools, numba.config.BOUNDSCHECK))
        return self.folder / f"{self._name}-{_digest(key.encode())}.nbc"


def sources_of(module: Path) -> set[Path]:
    """A module, and all in this package that it imports, directly or not.

    Its kernels can get code, constants and the layouts of structs from nowhere else.
    """
    found, unread = {module}, [module]
    while unread:
        new = _read(unread.pop())[1] - found
        found |= new
        unread += new
    return found


@functools.cache
def _digest_of_sources(module: Path) -> str:
    return _digest("".join(sorted(_read(source)[0] for source in sources_of(module))).encode())


@functools.cache
def _read(module: Path) -> tuple[str, set[Path]]:
    """A module's digest, and the files that it imports from."""
    text, imported = module.read_bytes(), set()
    for origin, names in _IMPORT.findall(text):
        imported |= _files_of(origin.decode(), names.decode())
    return _digest(text), imported


@functools.cache
def _files_of(origin: str, names: str) -> set[Path]:
    place = _ROOT.joinpath(*origin.split("."))
    if not place.is_dir():
        return {place.with_suffix(".py")}
    modules = (place / f"{name}.py" for name in re.findall(r"(\w+)(?: as \w+)?", names))
    return {module if module.exists() else place / "__init__.py" for module in modules}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("stream_cluster").info(
        "Compiling for this machine. This takes up to half a minute and happens only once."
    )
