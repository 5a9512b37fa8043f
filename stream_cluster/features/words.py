"""Free text as vectors: mask what varies from line to line, and hash the words that are left."""

import math
import zlib
from collections import Counter

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.pipeline.columns import WORD_COLUMNS

MASK = "#"

_LONGEST_TEXT = 4096  # characters that are read
_MOST_TELLING = 6
_LEAST_TELLING = 1 / 4  # of the weight of the most telling word
_RARE = 0.02  # of a cluster's texts: a smaller share counts as about this
_UNBROKEN = r"""[^\s,;"'()<>\[\]{}]"""
_WITH_DIGIT = r"[A-Za-z_-]*[0-9][A-Za-z0-9_-]*"
_EDGE = r"(?-u:\b)"
_VARYING = "|".join(
    [
        rf"[a-z]+://{_UNBROKEN}+",  # a URL
        r"[A-Za-z0-9_.+-]+@[A-Za-z0-9.-]+",  # a mail address
        rf"{_EDGE}[0-9A-Fa-f]{{1,4}}(?:::?[0-9A-Fa-f]{{1,4}}){{2,}}{_EDGE}",  # IPv6 or MAC
        rf"{_EDGE}(?:[a-z0-9-]+\.){{2,}}[a-z]+{_EDGE}",  # a host
        rf"{_EDGE}(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
        r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +[0-9]+",
        rf"{_WITH_DIGIT}(?:[.:]{_WITH_DIGIT})*",  # a number or an id
    ]
)
# A path inside a sentence is a parameter. A text that starts with one is about that path.
_PATH = rf"""[ =("'\[](?:[.~]{{0,2}}/|[A-Z]:\\){_UNBROKEN}+"""
_WORD = r"\p{Han}|[[\p{L}\p{M}_]--\p{Han}]+"  # Chinese has no spaces.


def masked(texts: pl.Series) -> pl.Series:
    """The texts with `MASK` for each number, id, date, address and path. A null becomes empty."""
    text = pl.first().cast(pl.String).fill_null("").str.head(_LONGEST_TEXT)
    text = text.str.replace_all(_PATH, f" {MASK}").str.replace_all(_VARYING, MASK)
    return texts.to_frame().select(text).to_series()


def words_of(texts: pl.Series) -> pl.Series:
    """For each text, its distinct words after masking, in lower case and in order."""
    lines, places = _distinct(masked(texts))
    return _split(lines).gather(places)


def word_columns(words: pl.Series | list[str]) -> Ints:
    """The column that each word is counted in. Snapshots depend on it, so it must never change."""
    return np.array([zlib.crc32(word.encode()) % WORD_COLUMNS for word in words], np.int64)


def word_vectors(texts: pl.Series) -> Matrix:
    """A row of length one for each text, level over its words' columns."""
    lines, places = _distinct(masked(texts))
    words = _split(lines)
    vocabulary, word_places = _distinct(words.explode().drop_nulls())
    counts = words.list.len().to_numpy()
    vectors = np.zeros((len(lines), WORD_COLUMNS))
    vectors[np.arange(len(lines)).repeat(counts), word_columns(vocabulary)[word_places]] = 1.0
    vectors[counts == 0, word_columns([MASK])[0]] = 1.0  # A zero vector has no direction.
    vectors /= np.sqrt(vectors.sum(axis=1, keepdims=True))
    return vectors[places]


def _split(lines: pl.Series) -> pl.Series:
    return lines.str.to_lowercase().str.extract_all(_WORD).list.unique(maintain_order=True)


def _distinct(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct texts, and the place of each text among them."""
    distinct = texts.unique(maintain_order=True)
    return distinct, texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)


def telling_words(labels: list[int], texts: list[list[str]]) -> dict[int, str]:
    """For each label, the words that many of its texts have and few others do, in a typical order.

    A word weighs its share of the cluster's texts, times its log lift over the others, squared.
    """
    members: dict[int, list[list[str]]] = {}
    for label, words in zip(labels, texts, strict=True):
        members.setdefault(label, []).append(words)
    shares = {
        label: {
            word: count / len(own)
            for word, count in Counter(word for words in own for word in words).items()
        }
        for label, own in members.items()
    }
    everywhere: Counter[str] = Counter()
    for own_shares in shares.values():
        everywhere.update(own_shares)
    telling = {}
    for label, own_shares in shares.items():
        weights = {}
        for word, share in own_shares.items():
            elsewhere = (everywhere[word] - share) / max(len(shares) - 1, 1)
            lift = math.log((share + _RARE) / (elsewhere + _RARE))
            weights[word] = share * lift * abs(lift)
        best = sorted(weights, key=lambda word: -weights[word])[:_MOST_TELLING]
        best = [word for word in best if weights[word] >= weights[best[0]] * _LEAST_TELLING]
        typical = max(members[label], key=lambda words: len(set(words).intersection(best)))
        telling[label] = " ".join(dict.fromkeys([*(w for w in typical if w in best), *best]))
    return telling
