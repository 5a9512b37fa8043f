"""The one way to mask what varies in a text, to split it into words, and to pick telling ones."""

import math
from collections import Counter
from typing import TypeVar

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints

Texts = TypeVar("Texts", pl.Series, pl.Expr)

MASK = "\x1a"  # ASCII's "substitute". A text that holds one has it masked like any other value.
_LONGEST_EXAMPLE = 500
LONGEST_TEXT = 4096  # characters that are read

# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so each character is a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"

_EDGE, _NO_EDGE = r"(?-u:\b)", r"(?-u:\B)"
_STOPS = rf"""\s,;"'()<>\[\]{{}}{UNSPACED}\u3000-\u303f\uff00-\uffef"""
_UNBROKEN = f"[^{_STOPS}]*[^{_STOPS}.:]"
_LETTERS, _REST, _HEX = "[A-Za-z_-]*", "[A-Za-z0-9_-]*", "[0-9A-Fa-f]+"
_MORE_NUMBERS = f"(?:[.:]{_LETTERS}[0-9]{_REST})"
VALUE = "|".join(
    [
        rf"[a-z]+://{_UNBROKEN}",  # a URL
        r"[A-Za-z0-9_.+-]+@[A-Za-z0-9.-]*[A-Za-z0-9]",  # a mail address
        rf"{_EDGE}{_HEX}(?:::?{_HEX}){{2,}}{_EDGE}",  # IPv6 or MAC
        rf"(?:{_NO_EDGE}[.~]{{0,2}}/|{_EDGE}[A-Z]:\\){_UNBROKEN}",  # a path
        rf"{_EDGE}(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
        rf"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +[0-9]{_REST}",
        # Numbers and ids. A name with one digit, such as ssh2 or k8s, is not surely either.
        rf"(?:{_EDGE}|{_LETTERS}[_-]|{_LETTERS}[0-9]{_LETTERS})[0-9]{_REST}{_MORE_NUMBERS}*",
        MASK,
    ]
)

_WORD = rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}_]--[{UNSPACED}]]+"
_DOMAIN = rf"(?:[a-z0-9{MASK}-]+\.){{2,}}[a-z]+"  # a host or a package
_NAME_WITH_DIGIT = f"{_LETTERS}[0-9]{_REST}"

_MOST_TELLING = 6
_LEAST_TELLING = 1 / 4  # of the weight of the most telling word
_RARE = 0.02  # of a cluster's texts: a smaller share counts as about this


def masked(texts: Texts, values: str = VALUE) -> Texts:
    """With `MASK` for each number, id, date, address and path."""
    return texts.str.replace_all(values, MASK)


def words_in(texts: pl.Expr) -> pl.Expr:
    """For each text, its distinct words in lower case and in order. A null has none."""
    return _split(_without_values(texts))


def words_of(texts: pl.Series) -> pl.Series:
    """As `words_in`, and quicker if many texts are alike."""
    words, places = distinct_words(texts)
    return words.gather(places)


def distinct_words(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """As `words_in`, once for the texts that are equal when masked; and each text's place."""
    lines, places = distinct(texts.to_frame().select(_without_values(pl.first())).to_series())
    return lines.to_frame().select(_split(pl.first())).to_series(), places


def _without_values(texts: pl.Expr) -> pl.Expr:
    # A text that is a path, as in a web server's log, is about that path.
    texts = texts.cast(pl.String).fill_null("").str.head(LONGEST_TEXT).str.strip_chars_start("./~")
    return masked(texts)


def _split(lines: pl.Expr) -> pl.Expr:
    lines = masked(lines, rf"{_DOMAIN}{_EDGE}|{_NAME_WITH_DIGIT}").str.to_lowercase()
    return lines.str.extract_all(_WORD).list.unique(maintain_order=True)


def distinct(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct texts, and the place of each text among them."""
    unique = texts.unique(maintain_order=True)
    return unique, texts.cast(pl.Enum(unique)).to_physical().to_numpy().astype(np.int64)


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


def as_series(texts: list[str]) -> pl.Series:
    """Half of a surrogate pair, which Python allows in a string, becomes a question mark."""
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:
        return pl.Series([_encodable(text) for text in texts], dtype=pl.String)


def as_example(text: str) -> str:
    if len(text) <= _LONGEST_EXAMPLE and text.isascii():
        return text
    text = _encodable(text[: _LONGEST_EXAMPLE + 1])
    return text if len(text) <= _LONGEST_EXAMPLE else text[:_LONGEST_EXAMPLE] + "…"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
