"""When templates that differ in some words are one pattern.

A place that has taken many values is a parameter. One that has taken two is not: they may be
`opened` and `closed`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_cluster.models.patterns.template import LEVEL, TROUBLE, WORD, Filling, Template
from stream_cluster.models.text import MASK

MANY = 4  # different names make a place a parameter. It takes twice as many in a short line...
_MANY_PHRASES = 4 * MANY  # ...and these many phrases, since each may be a message of its own

# What a whole message may follow: a level, a logger or a tag; or else its key.
_HEADER = re.compile(rf"(?:\b{LEVEL.pattern}|\w\.\w+|\])[ :|-]+$")
_MESSAGE_KEY = re.compile(r"""\b(?:msg|message|event)["']?[:=] ?["']$""")
_CONTEXT = 40  # characters before a wildcard that those are looked for in
VERB = re.compile(r"(?i)[a-z]{3}(?:ed|ing)\b")
_DIGIT = re.compile("[0-9]")


class _Member(NamedTuple):
    """A template, as seen from a more general one."""

    number: int  # its place among the templates
    takes: Filling
    is_repeated: bool
    is_short: bool  # it would lose more than a third of its words
    values: list[str]  # at each wildcard
    fillings: list[Filling]


def generalise(
    general: Template, templates: Sequence[Template], sizes: Sequence[int]
) -> tuple[Template, list[int]] | None:
    """If the first template and some others belong under `general`: it, and their numbers."""
    members = [
        member
        for number, (template, size) in enumerate(zip(templates, sizes, strict=True))
        if (member := _as_member(general, template, number, size))
    ]
    # A phrase among names must not hold them up.
    for most in (Filling.VERB, Filling.PHRASE):
        chosen = [one for one in members if max(one.fillings, default=0) <= most]
        if len(chosen) > 1 and chosen[0].number == 0:
            takes = [_takes(general, chosen, place) for place in range(len(chosen[0].values))]
            widest = max(*takes, *(one.takes for one in chosen))
            if widest != Filling.TROUBLE:
                return general._replace(takes=widest), [one.number for one in chosen]
    return None


def names_in(template: Template, text: str) -> list[str]:
    """The words at its wildcards, if each is one harmless word and it has learnt to take those."""
    if template.takes < Filling.VERB or not (places := template.places(text)):
        return []
    names = []
    for place, span in enumerate(places):
        if (value := text[span]) != MASK:
            if not WORD.fullmatch(value) or TROUBLE.search(value):
                return []
            if is_whole_message(template, place):
                return []
            names.append(value)
    return names if len(names) <= len(template.words) else []


def _as_member(general: Template, template: Template, number: int, size: int) -> _Member | None:
    if template is general:
        count = general.text.count(MASK)
        return _Member(
            number, general.takes, size > 1, False, [MASK] * count, [Filling.VALUE] * count
        )
    places = general.places(template.text)
    if places is None:
        return None
    values, fillings = [template.text[place] for place in places], [Filling.VALUE] * len(places)
    kept, lost = len(general.words), len(template.words) - len(general.words)
    for place, value in enumerate(values if lost else ()):
        fillings[place] = filling_of(value, template.words)
        if fillings[place] in (Filling.NAME, Filling.VERB):
            lost -= value.count(" ")  # A name of several words counts as one.
    if lost > kept:  # Without spaces to tell by, a sentence would pass for a name.
        fillings = [max(one, Filling.PHRASE) if one else one for one in fillings]
    return _Member(number, template.takes, size > 1, 2 * lost > kept, values, fillings)


def filling_of(value: str, fixed_words: Sequence[str]) -> Filling:
    if value == MASK or not any(word in fixed_words for word in WORD.findall(value)):
        return Filling.VALUE
    if TROUBLE.search(value):
        return Filling.TROUBLE
    if " " in value and not all(word[:1].isupper() for word in value.split(" ")):
        return Filling.PHRASE
    return Filling.VERB if VERB.search(value) else Filling.NAME


def _takes(general: Template, members: Sequence[_Member], place: int) -> Filling:
    """What a wildcard must take to stand for all these; `TROUBLE` if the evidence falls short."""
    worded = [one for one in members if one.fillings[place]]
    if not worded:
        return Filling.VALUE
    if is_whole_message(general, place):
        return Filling.TROUBLE
    most = max(one.fillings[place] for one in worded)
    needed, is_short = max(most, Filling.VERB), any(one.is_short for one in worded)

    for one in members:  # The place may be a parameter already.
        is_parameter = not one.fillings[place] and one.values[place].strip()
        if is_parameter and one.takes >= (needed if is_short else most):
            return needed
    if len({_DIGIT.sub("0", one.values[place]) for one in members}) == 1:  # eth0 and eth1
        return Filling.VALUE

    # Messages recur and have verbs, which parameters seldom do.
    evidence = {
        one.values[place]
        for one in worded
        if one.fillings[place] == Filling.NAME
        or not (one.is_repeated or VERB.search(one.values[place]))
    }
    enough = (_MANY_PHRASES if most == Filling.PHRASE else MANY) * (2 if is_short else 1)
    return needed if len(evidence) >= enough else Filling.TROUBLE


def is_whole_message(template: Template, place: int) -> bool:
    """A log has many messages under one header, and that does not make them a parameter."""
    before, after, *others = template.text.split(MASK)[place:]
    if not (after or others):
        return bool(_HEADER.search(before[-_CONTEXT:]))
    return after[:1] in ("'", '"') and bool(_MESSAGE_KEY.search(before[-_CONTEXT:]))
