"""Values that are only equal or unequal, as numbers."""

from hashlib import blake2b, shake_128

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.pipeline.columns import SPARE_COLUMNS
from stream_cluster.schema.conditions import canonical

_CODE_BYTES = 6  # which a float holds exactly


def category_codes(texts: pl.Series) -> Floats:
    """A whole number for each text, the same in every process and release."""
    distinct, places = _distinct(texts)
    digests = (blake2b(text.encode(), digest_size=_CODE_BYTES).digest() for text in distinct)
    return np.fromiter(map(int.from_bytes, digests), np.float64, len(distinct))[places]


def category_vectors(texts: pl.Series, values: tuple[str, ...]) -> Matrix:
    """Rows of length one. Each of `values` has a column of its own.

    Any other value points in a direction of its own among the spare columns, found by hashing.
    So it is as far from the known values as they are from each other, and nothing is remembered.
    """
    distinct, places = _distinct(texts)
    digests = b"".join(shake_128(text.encode()).digest(SPARE_COLUMNS) for text in distinct)
    directions = np.frombuffer(digests, np.uint8).reshape(-1, SPARE_COLUMNS) - 127.5
    vectors = np.zeros((len(distinct), len(values) + SPARE_COLUMNS))
    vectors[:, len(values) :] = directions / np.sqrt((directions**2).sum(axis=1, keepdims=True))
    column_of = {value: column for column, value in enumerate(values)}
    for row, text in enumerate(distinct):
        if text in column_of:
            vectors[row] = 0.0
            vectors[row, column_of[text]] = 1.0
    return vectors[places]


def _distinct(texts: pl.Series) -> tuple[list[str], Ints]:
    """The distinct values, and the place of each text among them."""
    texts = texts.fill_null("")
    distinct = texts.unique(maintain_order=True)
    places = texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
    return canonical(distinct).to_list(), places
