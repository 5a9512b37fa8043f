"""Free text as vectors: each word is hashed to a column."""

import zlib

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.models.text import distinct, distinct_words
from stream_cluster.pipeline.columns import WORD_COLUMNS

_NO_WORDS = "#"


def word_columns(words: pl.Series | list[str]) -> Ints:
    """The column that each word is counted in. Snapshots depend on it, so it must never change."""
    return np.array([zlib.crc32(word.encode()) % WORD_COLUMNS for word in words], np.int64)


def word_vectors(texts: pl.Series) -> Matrix:
    """A row of length one for each text, level over its words' columns."""
    words, places = distinct_words(texts)
    vocabulary, word_places = distinct(words.explode().drop_nulls())
    counts = words.list.len().to_numpy()
    vectors = np.zeros((len(words), WORD_COLUMNS))
    vectors[np.arange(len(words)).repeat(counts), word_columns(vocabulary)[word_places]] = 1.0
    vectors[counts == 0, word_columns([_NO_WORDS])[0]] = 1.0  # A zero vector has no direction.
    vectors /= np.sqrt(vectors.sum(axis=1, keepdims=True))
    return vectors[places]
