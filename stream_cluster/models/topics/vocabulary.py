"""Numbers for words, of which only so many are remembered."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.compiled import zeros
from stream_cluster.models.text import words_in
from stream_cluster.models.topics.sparse import MOST_WORDS, UNKNOWN, WORD, Sparse, build_index

_WORDS = words_in(pl.first())  # One query, since each has a cost that a single text would feel.
_STEM = 6  # Words that share so many first letters are one, as `transfer` and `transferred`.
_MOST_KEPT = 2**17  # beside the words that topics hold


class Vocabulary:
    def __init__(self, sparse: Sparse, words: Sequence[str] = ()) -> None:
        self._sparse = sparse
        self._numbers = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
        sparse.words = zeros(len(words) + 1, WORD)

    @property
    def words(self) -> list[str]:
        return list(self._numbers)

    def number(self, texts: pl.Series, *, learns: bool) -> tuple[Ints, Ints]:
        """The numbers of the texts' words, end to end, and the bounds of each text among them."""
        numbers, found, bounds = self._numbers, [], [0]
        for words in texts.to_frame().select(_WORDS).to_series().to_list():
            # Texts without a word are alike in that, so they share the empty one.
            stems = dict.fromkeys([word[:_STEM] for word in words] or [""])
            if learns:
                found += [numbers.setdefault(stem, len(numbers) + 1) for stem in stems]
            else:
                found += [numbers.get(stem, UNKNOWN) for stem in stems]
            bounds.append(len(found))
        if len(numbers) >= len(self._sparse.words):
            self._sparse.enlarge("words", rows=2 * len(numbers), keep=len(self._sparse.words))
        return np.array(found, np.int64), np.array(bounds)

    def prune(self) -> None:
        """If there are too many words, forget the rarest and oldest that no topic holds."""
        sparse, count = self._sparse, len(self._numbers) + 1
        if count <= 2 * _MOST_KEPT:
            return
        is_filled = filled_cells(sparse)
        is_kept = np.zeros(count, np.bool_)
        is_kept[UNKNOWN] = is_kept[sparse.cells["word"][is_filled]] = True
        if count - is_kept.sum() <= 2 * _MOST_KEPT:
            return
        texts = sparse.words["texts"][:count]
        is_kept[np.argsort(texts, kind="stable")[-_MOST_KEPT:]] = True
        words = [word for word, number in self._numbers.items() if is_kept[number]]
        self._numbers = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
        sparse.cells["word"][is_filled] = (is_kept.cumsum() - 1)[sparse.cells["word"][is_filled]]
        sparse.words = zeros(len(words) + 1, WORD)
        sparse.words["texts"] = texts[is_kept]
        build_index(sparse)


def filled_cells(sparse: Sparse) -> np.ndarray:
    return np.ravel(np.arange(MOST_WORDS) < sparse.filled[:, None])
