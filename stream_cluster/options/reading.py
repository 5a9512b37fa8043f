"""The options that say how a source is read."""

import codecs
from dataclasses import dataclass

from stream_cluster.errors import UsageError
from stream_cluster.options.checking import OptionGroup


@dataclass(frozen=True, kw_only=True)
class Reading(OptionGroup):
    """How records are taken from a source."""

    format: str | None = None
    (
        "Such as csv, jsonl, access, syslog, logfmt, text, parquet, influx, prometheus or otlp. "
        "Default: recognised from the content."
    )

    pattern: str | None = None
    """A regular expression for the lines of any other log. Its named groups are the fields."""

    records: str | None = None
    (
        "Where the records lie in JSON, such as data.items, or a workbook's sheet. "
        "Default: found automatically."
    )

    separator: str | None = None
    ("The character between CSV cells ('tab' for a tab). Default: recognised from the first lines.")

    encoding: str = "utf-8"
    """The input's text encoding, such as cp1252 or utf-16."""

    limit: int | None = None
    """Stop after this many records."""

    batch_size: int = 131_072
    """The most records handled at once. It never changes the results."""

    follow: bool = False
    """Wait for more lines at the end of the file, as tail -F does."""

    sort: bool = False
    (
        "Put a finite input in order of --time first. Default: only where the order matters and "
        "the first records are newest first or shuffled."
    )

    speed: float | None = None
    """Pace a replay by event time: 1 is real time, 60 is a minute each second."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '"\r\n'
        ):
            raise UsageError(f"--separator must be one plain character, not {self.separator!r}")
        try:
            "".encode(self.encoding)
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding!r} is not a known encoding") from None
        for option in ("limit", "batch_size", "speed"):
            value = getattr(self, option)
            if value is not None and not value > 0:
                raise UsageError(f"--{option.replace('_', '-')} must be above 0, not {value}")
        if self.sort and self.follow:
            raise UsageError("--sort needs the whole input, so it cannot go with --follow")
