"""From the raw blocks of a file or pipe to blocks of UTF-8. An empty block means idle."""

import codecs
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain
from typing import Any

import zstandard

from stream_cluster.errors import UsageError
from stream_cluster.formats.lines import NOT_TEXT

BLOCK_BYTES = 12 * 2**20
_SIP_BYTES = 4096  # fed to a decompressor at once, which bounds what can come out of it

DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: zlib.decompressobj(wbits=31),
    b"\x28\xb5\x2f\xfd": lambda: zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj(),
}


class StoppedError(Exception):
    """The blocks end here because the run was told to stop, perhaps in the middle of a record."""


def first_bytes(blocks: Iterator[bytes], marks: Iterable[bytes]) -> Generator[bytes, None, bytes]:
    """Gather blocks until it is clear whether they start with one of these marks."""
    head = b""
    for block in blocks:
        head += block
        if not any(mark.startswith(head) for mark in marks):
            break
        if not block:
            yield b""
    return head


def unpacked(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head = yield from first_bytes(blocks, DECOMPRESSORS)
    make = next((make for mark, make in DECOMPRESSORS.items() if head.startswith(mark)), None)
    blocks = chain([head] if head else [], blocks)
    del head
    try:
        yield from _decompressed(blocks, make) if make else blocks
    except (zlib.error, zstandard.ZstdError) as error:
        raise UsageError(f"the compressed data is damaged ({error})") from None


def _decompressed(blocks: Iterator[bytes], make: Callable[[], Any]) -> Iterator[bytes]:
    member = make()
    for block in blocks:
        ready = bytearray()
        for start in range(0, len(block), _SIP_BYTES):
            sip = block[start : start + _SIP_BYTES]
            while sip.strip(b"\0") if member.eof else sip:
                if member.eof:
                    member = make()
                ready += member.decompress(sip)
                sip = member.unused_data if member.eof else b""
            if len(ready) >= BLOCK_BYTES:
                view = memoryview(ready)
                for cut in range(0, len(view), 2 * BLOCK_BYTES):
                    yield bytes(view[cut : cut + 2 * BLOCK_BYTES])
                ready = bytearray()
        if ready or not block:
            yield bytes(ready)
    if not member.eof:
        raise UsageError("the compressed data is cut short")


def as_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Bytes that are not text in `encoding` stay invalid, so that their record is rejected."""
    if encoding in ("utf-8", "utf-8-sig"):
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    try:
        for block in blocks:
            yield decoder.decode(block).encode(errors="surrogateescape")
        yield decoder.decode(b"", final=True).encode(errors="surrogateescape")
    except UnicodeError:
        raise UsageError(f"the input is {NOT_TEXT}") from None
