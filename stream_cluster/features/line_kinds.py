"""A code for each kind of log line, for a model that takes raw values."""

import zlib

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.models.paths import PATH_BITS, PATHS_FROM
from stream_cluster.models.text import distinct, words_of

_WORDS_IN_PART = (1, 3, None)


def line_codes(texts: pl.Series) -> Floats:
    """A path from a line's first word, through its first three, to all of its words.

    If lines differ in a name that is ever new, the start of the path still tells their kind.
    """
    lines, places = distinct(words_of(texts).list.join(" "))
    return np.fromiter(map(_path, lines), np.float64, len(lines))[places]


def _path(line: str) -> float:
    words, path = line.encode().split(), 0
    for count, bits in zip(_WORDS_IN_PART, PATH_BITS, strict=True):
        path = path << bits | zlib.crc32(b" ".join(words[:count])) % (1 << bits)
    return PATHS_FROM + path
