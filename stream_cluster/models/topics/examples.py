"""A sample of each topic's texts, which gives its examples and its telling words."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from stream_cluster.models.results import Change
from stream_cluster.models.text import as_example, telling_words, words_of
from stream_cluster.models.text_clusterer import MOST_EXAMPLES
from stream_cluster.models.topics.learning import JOINED, STRAYED
from stream_cluster.snapshot import State

_SAMPLE = 16  # texts of each topic
_LONGEST_QUOTE = 120
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, which stands in for chance.


class Exemplars:
    def __init__(self, saved: State | None = None) -> None:
        self._samples: dict[int, list[str]] = {}
        self._strays: dict[int, str] = {}  # A stray may yet leave its topic.
        if saved:
            self._samples = {topic: list(texts) for topic, texts in saved["samples"]}
            self._strays = dict(saved["strays"])

    def snapshot(self) -> State:
        return {
            "samples": [[topic, list(texts)] for topic, texts in self._samples.items()],
            "strays": [list(pair) for pair in self._strays.items()],
        }

    def follow(
        self, texts: Sequence[str | None], verdicts: np.ndarray, first: int, changes: list[Change]
    ) -> list[Change]:
        """Note the texts of the events from `first` on. Each change is described by a quote."""
        described: list[Change] = []
        columns = (verdicts[name].tolist() for name in ("label", "nearest", "role", "size"))
        arrivals = enumerate(zip(texts, *columns, strict=True), first)
        for event, (text, topic, nearest, role, size) in arrivals:
            place = int(event * _GOLDEN % 1 * size)
            if role != JOINED and nearest in self._strays:
                self._offer(topic, self._strays.pop(nearest), place)
            if text and role == STRAYED:
                self._strays[topic] = as_example(text)
            elif text:
                self._offer(topic, text, place)
            while len(described) < len(changes) and changes[len(described)].event == event:
                described.append(self._apply(changes[len(described)]))
        return described

    def _offer(self, topic: int, text: str, place: int) -> None:
        sample = self._samples.setdefault(topic, [])
        if len(sample) < _SAMPLE:
            sample.append(as_example(text))
        elif place < _SAMPLE:
            sample[place] = as_example(text)

    def _apply(self, change: Change) -> Change:
        quote = " ".join(self._samples.get(change.cluster, [""])[0].split())
        if change.kind == "died":
            self._remove(change.cluster)
        for other in change.others:
            for text in self._remove(other):
                self._offer(change.cluster, text, _SAMPLE)
        is_short = len(quote) <= _LONGEST_QUOTE
        return change.described(quote if is_short else f"{quote[:_LONGEST_QUOTE]}…")

    def _remove(self, topic: int) -> list[str]:
        texts = self._texts_of(topic)
        self._samples.pop(topic, None)
        self._strays.pop(topic, None)
        return texts

    def _texts_of(self, topic: int) -> list[str]:
        sample = self._samples.get(topic, [])
        return [*sample, self._strays[topic]] if topic in self._strays else sample

    def __bool__(self) -> bool:
        return bool(self._samples)

    def describe(self) -> dict[int, tuple[str, tuple[str, ...]]]:
        """For each topic, its telling words, and the texts that have most of them."""
        texts = {topic: self._texts_of(topic) for topic in self._samples}
        labels = [topic for topic, own in texts.items() for _ in own]
        flat = pl.Series([text for own in texts.values() for text in own], dtype=pl.String)
        words = words_of(flat).to_list()
        telling, bounds = (
            telling_words(labels, words),
            accumulate(map(len, texts.values()), initial=0),
        )
        described = {}
        for (topic, own), (start, stop) in zip(texts.items(), pairwise(bounds), strict=True):
            wanted = set(telling[topic].split())
            counts = (len(wanted.intersection(one)) for one in words[start:stop])
            merits = dict(zip(own, counts, strict=True))
            best = sorted(merits, key=merits.__getitem__, reverse=True)[:MOST_EXAMPLES]
            described[topic] = telling[topic] or "(no words)", tuple(best)
        return described
