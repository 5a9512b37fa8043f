"""The patterns that a model holds, and the search for those that a template belongs with."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

from stream_cluster.models.patterns.evidence import MANY, generalise, names_in
from stream_cluster.models.patterns.template import WORD, Filling, Template, join, shared_words

# These bound the work for a line, however many patterns have its words.
_MOST_POSTINGS = 1024
_MOST_CANDIDATES = 48


@dataclass(slots=True, eq=False)
class Pattern:
    id: int
    template: Template
    size: int = 0
    last_event: int = 0
    first_time: float = math.inf
    last_time: float = -math.inf
    examples: list[str] = field(default_factory=list)
    heir: "Pattern | None" = None  # the pattern that it was merged into


class Relatives(NamedTuple):
    template: Template  # that covers them all
    patterns: list[Pattern]


class Catalogue:
    """Ties go by the order in which patterns were added, so a snapshot must keep that order."""

    def __init__(self) -> None:
        self._by_words: dict[tuple[str, ...], Pattern] = {}
        self._with_word: dict[str, list[Pattern]] = {}

    def __len__(self) -> int:
        return len(self._by_words)

    def __iter__(self) -> Iterator[Pattern]:
        return iter(self._by_words.values())

    def add(self, pattern: Pattern) -> None:
        self._by_words[pattern.template.words] = pattern
        for word in set(pattern.template.words):
            self._with_word.setdefault(word, []).append(pattern)

    def remove(self, patterns: Collection[Pattern]) -> None:
        gone = set(patterns)
        for pattern in gone:
            del self._by_words[pattern.template.words]
        for word in {word for pattern in gone for word in pattern.template.words}:
            if others := [one for one in self._with_word[word] if one not in gone]:
                self._with_word[word] = others
            else:
                del self._with_word[word]

    def covering(self, shape: str) -> Pattern | None:
        """A quick answer for a line that has only unheard-of words where a template takes names."""
        text = " ".join(shape.split())
        postings = filter(None, map(self._with_word.get, WORD.findall(text)))
        for pattern in min(postings, key=len, default=())[-_MOST_CANDIDATES:]:
            names = names_in(pattern.template, text)
            if names and self._with_word.keys().isdisjoint(names):
                return pattern
        return None

    def relatives(self, template: Template, size: int) -> Relatives | None:
        """The nearest patterns that are one with this template."""
        if same := self._by_words.get(template.words):
            takes = max(template.takes, same.template.takes)
            joined = join(same.template, template, template.words)
            return Relatives(joined._replace(takes=takes), [same])
        for general, patterns in self._families(template):
            templates = [template, *(one.template for one in patterns)]
            if found := generalise(general, templates, [size, *(one.size for one in patterns)]):
                general, (_, *numbers) = found
                return Relatives(general, [patterns[number - 1] for number in numbers])
        return None

    def _families(self, template: Template) -> Iterator[tuple[Template, list[Pattern]]]:
        """Patterns that differ from the template in the same places. The closest come first."""
        for _, level in groupby(self.candidates(template), itemgetter(1)):
            by_shared_words = defaultdict(list)
            for pattern, _ in level:
                by_shared_words[shared_words(template, pattern.template)].append(pattern)
            for words, patterns in by_shared_words.items():
                families = defaultdict(list)
                for pattern in patterns:
                    if general := _general(pattern.template, template, words, len(patterns)):
                        families[general.text].append((general, pattern))
                for family in families.values():
                    yield family[0][0], [pattern for _, pattern in family]

    def candidates(self, template: Template) -> list[tuple[Pattern, int]]:
        """With how many words each shares. Rare words count first, and then recent patterns."""
        words = dict.fromkeys(template.words)
        postings = filter(None, map(self._with_word.get, words))
        latest_first = chain.from_iterable(map(reversed, sorted(postings, key=len)))
        counts = Counter(islice(latest_first, _MOST_POSTINGS))
        close = (
            (pattern, shared)
            for pattern, shared in counts.items()
            if 3 * shared >= len(words) or pattern.template.takes == Filling.PHRASE
        )
        return sorted(close, key=itemgetter(1), reverse=True)[:_MOST_CANDIDATES]


def _general(known: Template, new: Template, words: tuple[str, ...], alike: int) -> Template | None:
    """Their join, unless too little is shared for `alike` such templates ever to be evidence."""
    if words == known.words and known.places(new.text) is not None:
        return known
    if words == new.words and new.places(known.text) is not None:
        return new
    parts = 3 if alike + 1 >= MANY else 2
    is_close = parts * len(words) >= max(len(known.words), len(new.words))
    return join(known, new, words) if is_close else None
