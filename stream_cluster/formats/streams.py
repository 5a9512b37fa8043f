"""From the raw blocks of a file or pipe to blocks of UTF-8. An empty block means idle."""

import bz2
import codecs
import errno
import lzma
import re
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from tempfile import gettempdir
from typing import Any, TypeVar

import zstandard

from stream_cluster.errors import RunError, UsageError
from stream_cluster.formats.base import TooEarlyError
from stream_cluster.formats.lines import NOT_TEXT, SPACE
from stream_cluster.formats.records import BATCH_BYTES, MAX_RECORD_BYTES

Told = TypeVar("Told")

BLOCK_BYTES = BATCH_BYTES
_SIP_BYTES = 1024  # fed to a decompressor at once, which bounds what can come out of it
_GATHERING = 0.25  # seconds for which an input that keeps coming is left to fill the head
_KEPT_SPACE = 4096

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"\x1f\x8b": lambda: zlib.decompressobj(wbits=31),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda: zstandard.ZstdDecompressor(
        max_window_size=2**31
    ).decompressobj(),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\x00": lzma.LZMADecompressor,
}


class StoppedError(Exception):
    """The blocks end here because the run was told to stop, perhaps in the middle of a record."""


class CutShortError(UsageError):
    """Compressed data lacks its end, as it does while it is being written."""


def peek(
    blocks: Iterator[bytes], tell: Callable[[bytes, bool], Told], *, is_text: bool = False
) -> Generator[None, None, tuple[Told, Iterator[bytes]]]:
    """What `tell` makes of the start of the blocks, and all the blocks again. It yields when idle.

    `tell` also hears whether the input has ended. Until then it may raise TooEarlyError.
    """
    head, fresh, since = b"", False, time.monotonic()
    try:
        for block in blocks:
            head, fresh = head + block, fresh or bool(block)
            if is_text and block:
                head = _without_padding(head)
            # Text that is still flowing is not judged by the few lines that happened to come first.
            waited = not block or time.monotonic() > since + _GATHERING
            if fresh and (waited or not is_text or len(head) > MAX_RECORD_BYTES):
                try:
                    return tell(head, False), _after([head], blocks)
                except TooEarlyError:
                    fresh, since = False, time.monotonic()
            if not block:
                yield None
    except StoppedError:
        whole = head[: head.rfind(b"\n") + 1] if is_text else head
        return tell(whole or head, True), _after([head], None)
    return tell(head, True), _after([head], blocks)


def _after(head: list[bytes], blocks: Iterator[bytes] | None) -> Iterator[bytes]:
    yield head.pop()  # so that nothing holds on to it
    if blocks is None:
        raise StoppedError
    yield from blocks


def _without_padding(head: bytes) -> bytes:
    """A long run of blanks at either end shrinks, so that it cannot fill the head."""
    head, blanks = head.removeprefix(codecs.BOM_UTF8).lstrip(b"\0"), SPACE + b"\n"
    if len(head) - len(rest := head.lstrip(blanks)) > _KEPT_SPACE:
        head = rest
    if len(head) - len(body := head.rstrip(blanks)) > _KEPT_SPACE:
        return body + (b"\n\n" if head.find(b"\n", len(body)) >= 0 else b" ")
    return head


def decompressor(start: bytes) -> Callable[[], Any] | None:
    return next((make for mark, make in _DECOMPRESSORS.items() if re.match(mark, start)), None)


def decompressed(blocks: Iterator[bytes], make: Callable[[], Any]) -> Iterator[bytes]:
    member, ready = make(), bytearray()
    for block in blocks:
        for start in range(0, len(block), _SIP_BYTES):
            sip = block[start : start + _SIP_BYTES]
            while (sip := sip.lstrip(b"\0") if member.eof else sip) or _holds_more(member):
                if member.eof:
                    member = make()
                ready += _inflated(member, sip)
                sip = member.unused_data if member.eof else b""
                while len(ready) >= BLOCK_BYTES:
                    yield bytes(ready[:BLOCK_BYTES])
                    del ready[:BLOCK_BYTES]
        if ready or not block:
            yield bytes(ready)
            ready.clear()
    if not member.eof:
        raise CutShortError("the compressed data is cut short")


def _inflated(member: Any, sip: bytes) -> Any:
    # A sip of bzip2 or xz can hold gigabytes, so these two are told how much to give.
    try:
        if hasattr(member, "needs_input"):
            return member.decompress(sip, BLOCK_BYTES)
        return member.decompress(sip)
    except (zlib.error, zstandard.ZstdError, lzma.LZMAError, OSError) as error:
        raise UsageError(f"the compressed data is damaged ({error})") from None


def _holds_more(member: Any) -> bool:
    return not (member.eof or getattr(member, "needs_input", True))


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


@contextmanager
def spooling(purpose: str) -> Iterator[None]:
    """Say which temporary file a full disk has stopped."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"cannot write the temporary file for {purpose} in {gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room"
        ) from None
