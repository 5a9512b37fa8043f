"""Generated logs, texts and embeddings of any length, whose kinds come and go."""

import numpy as np
import polars as pl

LIVE_KINDS = 200  # at any one time
EVENTS_PER_NEW_KIND = 2000

_LETTERS = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (50_000, 6), np.uint8)
_WORDS = pl.Series([word.tobytes().decode() for word in _LETTERS])


def _kinds(count, start):
    """A few are common and most are rare."""
    random = np.random.default_rng(start)
    oldest = (start + np.arange(count)) // EVENTS_PER_NEW_KIND
    return random, oldest + random.zipf(1.2, count) % LIVE_KINDS


def _word_of(kinds, places):
    return _WORDS.gather((kinds * 7919 + places * 104_729) % len(_WORDS))


def log_lines(count, start=0):
    """Three to twelve fixed words, a number and an address. One kind in five names a user."""
    random, kinds = _kinds(count, start)
    fixed = [
        pl.when(place < pl.Series(3 + kinds % 10)).then(_word_of(kinds, place))
        for place in range(12)
    ]
    numbers = [pl.Series(random.integers(most, size=count)) for most in (10**6, 255)]
    user = pl.when(pl.Series(kinds % 5 == 0)).then(_WORDS.gather(random.integers(500, size=count)))
    values = pl.format("id={} from 10.0.0.{}", *numbers)
    line = pl.concat_str(*fixed, values, "by " + user, separator=" ", ignore_nulls=True)
    return pl.select(message=line).to_series()


def stories(count, start=0):
    """Six of a topic's twelve words, and four of the language's."""
    random, kinds = _kinds(count, start)
    own = [_word_of(kinds, random.integers(12, size=count)) for _ in range(6)]
    common = [_WORDS.gather(random.zipf(1.3, count) % len(_WORDS)) for _ in range(4)]
    return pl.select(text=pl.concat_str(*own, *common, separator=" ")).to_series()


def embeddings(count, start=0, dimensions=384):
    """Two of one topic have a cosine of about 0.6."""
    random, kinds = _kinds(count, start)
    topics = np.random.default_rng(0).standard_normal((5000, dimensions), np.float32)
    X = np.float32(0.8) * random.standard_normal((count, dimensions), np.float32)
    X += topics[kinds % len(topics)]
    return X
