"""Values that are only equal or unequal, as numbers."""

from hashlib import blake2b, shake_128

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.models.text import distinct
from stream_cluster.pipeline.columns import SPARE_COLUMNS
from stream_cluster.schema.conditions import canonical

_CODE_BYTES = 6  # which a float holds exactly


def category_codes(texts: pl.Series) -> Floats:
    """A whole number for each text, the same in every process and release."""
    found, places = _distinct(texts)
    digests = (blake2b(text.encode(), digest_size=_CODE_BYTES).digest() for text in found)
    return np.fromiter(map(int.from_bytes, digests), np.float64, len(found))[places]


def category_vectors(texts: pl.Series, values: tuple[str, ...]) -> Matrix:
    """Rows of length one. Each of `values` has a column of its own.

    Any other value points in a direction of its own among the spare columns, found by hashing.
    So it is as far from the known values as they are from each other, and nothing is remembered.
    """
    found, places = _distinct(texts)
    digests = b"".join(shake_128(text.encode()).digest(SPARE_COLUMNS) for text in found)
    directions = np.frombuffer(digests, np.uint8).reshape(-1, SPARE_COLUMNS) - 127.5
    vectors = np.zeros((len(found), len(values) + SPARE_COLUMNS))
    vectors[:, len(values) :] = directions / np.sqrt((directions**2).sum(axis=1, keepdims=True))
    column_of = {value: column for column, value in enumerate(values)}
    for row, text in enumerate(found):
        if text in column_of:
            vectors[row] = 0.0
            vectors[row, column_of[text]] = 1.0
    return vectors[places]


def _distinct(texts: pl.Series) -> tuple[list[str], Ints]:
    """The distinct values, and the place of each text among them."""
    values, places = distinct(texts.fill_null(""))
    return canonical(values).to_list(), places
