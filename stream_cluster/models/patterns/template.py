"""Templates: fixed words, with punctuation and wildcards in the gaps between them.

A masked line is a template too, whose wildcards are its masks.
"""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

from stream_cluster.models.text import MASK, UNSPACED

MOST_WORDS = 100  # of a line are fixed. The rest of it is one long gap.

# Unlike a bag of words, a template keeps a compound such as `web-app.example.com` whole.
_LETTER = rf"[^\s!-/:-@\[-^`{{-~\u2010-\u206f\u3000-\u303f\uff00-\uff20{UNSPACED}]"
WORD = re.compile(rf"([{UNSPACED}]|{_LETTER}+(?:[-.$']{_LETTER}+)*)")
_TOKEN = re.compile(rf"{WORD.pattern}|.")
_UNITS = re.compile("[KMGTk]i?[Bb]|B|[nuµm]?s|secs?|mins?")
_JSON = re.compile(r"""\{ ?\\?["']""")
LEVEL = re.compile("(?i:trace|debug|info|notice|warn(?:ing)?|error|severe|critical|fatal)")
TROUBLE = re.compile(
    "(?i:error|exception|critical|denied|refused)|错误|失[败敗]|异常|エラー"
    # These count only as a word or a part of one in camel case, since Warner is a name.
    "|(?:(?<![A-Za-z])|(?=[A-Z]))(?i:fail|fatal|panic|warn|severe|emerg|alert|crit|err)"
    "(?i:k?ed|k?ing|ure|ency|over)?s?(?![a-z])"
)


class Filling(IntEnum):
    """What stands in a wildcard's place. The later ones say more, so they need more evidence."""

    VALUE = 0  # no fixed word
    NAME = 1  # one word, or several with capitals
    VERB = 2  # a name that may well say what happened, such as `closed`
    PHRASE = 3
    TROUBLE = 4  # never a parameter


class Template(NamedTuple):
    words: tuple[str, ...]
    gaps: tuple[str, ...]  # one more than the words
    text: str
    takes: Filling = Filling.NAME  # the most that its wildcards stand for

    @classmethod
    def of(cls, words: Sequence[str], gaps: Sequence[str], takes: Filling) -> "Template":
        text = "".join(chain.from_iterable(zip(gaps, words, strict=False))) + gaps[-1]
        return cls(tuple(words), tuple(gaps), text, takes)

    def __str__(self) -> str:
        return self.text.replace(MASK, "<*>")

    def places(self, text: str) -> list[slice] | None:
        """The part of `text` that each wildcard stands for, if the rest is as in the template."""
        return _places(self.text, text)


def parse(masked_line: str) -> Template:
    """Every word is fixed, but for units, parts of masked values and the contents of a payload."""
    text = " ".join(masked_line.split())
    parts = WORD.split(text)
    words: list[str] = []
    gaps, end, payload = [parts[0]], len(parts[0]), _payload(text)
    for word, gap in zip(parts[1::2], parts[2::2], strict=True):
        is_unit = gaps[-1].endswith(f"{MASK} ") and _UNITS.fullmatch(word)
        is_data = end in payload and not TROUBLE.search(word)
        if MASK in word or is_unit or is_data or len(words) == MOST_WORDS:
            gaps[-1] += word + gap
        else:
            words.append(word)
            gaps.append(gap)
        end += len(word) + len(gap)
    return Template(tuple(words), tuple(gaps), text)


def _payload(text: str) -> range:
    """Where a message quotes JSON. If nothing else is said, the JSON is the message."""
    if json := _JSON.search(text):
        before = WORD.findall(text, 0, json.start())
        if any(MASK not in word and not LEVEL.fullmatch(word) for word in before):
            return range(json.start(), text.rfind("}") % len(text))  # It may have been cut short.
    return range(0)


def shared_words(one: Template, other: Template) -> tuple[str, ...]:
    """Words that both have in the same order: all those of the shorter, if that can be."""
    shorter, longer = sorted((one.words, other.words), key=len)
    in_both = set(shorter).intersection(longer)
    remaining = [word for word in longer if word in in_both]
    shared = []
    for word in shorter:
        if word in in_both and word in remaining:
            shared.append(word)
            del remaining[: remaining.index(word) + 1]
    return tuple(shared)


def join(one: Template, other: Template, words: tuple[str, ...]) -> Template:
    """The narrowest template with these fixed words that covers both."""
    gaps = list(map(_widened, _gaps_around(one, words), _gaps_around(other, words)))
    return Template.of(words, gaps, Filling.NAME)


def _gaps_around(template: Template, kept: Sequence[str]) -> Iterator[str]:
    """The gaps if only the `kept` words stay fixed. Each run of other words becomes a wildcard."""
    found, gap, is_in_run = 0, template.gaps[0], False
    for word, following in zip(template.words, template.gaps[1:], strict=True):
        if found < len(kept) and word == kept[found]:
            yield gap
            found, gap, is_in_run = found + 1, following, False
        else:
            gap = (gap.removesuffix(" ") if is_in_run else gap + MASK) + following
            is_in_run = following in ("", " ")
    yield gap


def _widened(gap: str, other: str) -> str:
    if _places(gap, other) is not None:
        return gap
    if _places(other, gap) is not None:
        return other
    ours, theirs = ([token[0] for token in _TOKEN.finditer(text)] for text in (gap, other))
    if len(ours) == len(theirs):
        tokens = [a if a == b else MASK for a, b in zip(ours, theirs, strict=True)]
    else:
        head = _common_start(ours, theirs)
        tail = _common_start(ours[head:][::-1], theirs[head:][::-1])
        tokens = [*ours[:head], MASK, *ours[len(ours) - tail :]]
    return re.sub(f"{MASK}+", MASK, "".join(tokens))


def _common_start(ours: list[str], theirs: list[str]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return next(differences, min(len(ours), len(theirs)))


def _places(pattern: str, text: str) -> list[slice] | None:
    """Each wildcard takes as little as it can. That needs no backtracking, on any input."""
    first, *pieces = pattern.split(MASK)
    if not pieces:
        return [] if text == pattern else None
    last = pieces.pop()
    start, stop = len(first), len(text) - len(last)
    if start > stop or not text.startswith(first) or not text.endswith(last):
        return None
    places = []
    for piece in pieces:
        end = text.find(piece, start, stop)
        if end < 0:
            return None
        places.append(slice(start, end))
        start = end + len(piece)
    return [*places, slice(start, stop)]
