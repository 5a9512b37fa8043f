"""Whether a line is a known one with another name in it, before a template has widened to say so.

A template waits for many values. An alert cannot, so it goes by what the differing words look like.
"""

import re

from stream_cluster.models.patterns.catalogue import Catalogue, Pattern
from stream_cluster.models.patterns.evidence import VERB, filling_of, is_whole_message
from stream_cluster.models.patterns.template import WORD, Filling, Template, join, shared_words
from stream_cluster.models.text import MASK

_STATE = re.compile(
    r"(?i)no|not|cannot|never|down|off|offline|full|empty|low|high|slow|lost|dead|gone|bad|broken"
    r"|stuck|stale|busy|false|timeout|crash|corrupt|invalid|illegal|shutdown|overflow|unknown"
    r"|un\w+(?:ble|thy|ive)"
)
_BEFORE_A_NAME = re.compile(r"(?i)(?:\b(?:for|by|from|to|as|host)|user|name|account)\W{1,3}$")
_HEXADECIMAL = re.compile("[0-9a-f]{6,}|[0-9A-F]{6,}")


def namesake(catalogue: Catalogue, template: Template) -> tuple[Pattern, Template] | None:
    """The nearest pattern that differs only in names, and a template that covers both."""
    for pattern, _ in catalogue.candidates(template):
        if words := shared_words(template, pattern.template):
            general = join(pattern.template, template, words)
            if _has_only_names(general, pattern.template, template):
                return pattern, general
    return None


def _has_only_names(general: Template, known: Template, new: Template) -> bool:
    ours, theirs = general.places(known.text), general.places(new.text)
    if ours is None or theirs is None:
        return False
    lost = 0
    for place, before in enumerate(general.text.split(MASK)[:-1]):
        old, value = known.text[ours[place]].strip(), new.text[theirs[place]].strip()
        fillings = sorted([_filling(old, known), _filling(value, new)])
        if old == value or fillings[1] == Filling.VALUE:
            continue
        is_name = fillings[1] <= _most_for_a_name(before, fillings[0], f"{old} {value}")
        if not (is_name and old and value) or is_whole_message(general, place):
            return False
        lost += 1 if " " in value else len(WORD.findall(value))
    return lost <= len(general.words)


def _most_for_a_name(before: str, plainer: Filling, values: str) -> Filling:
    """What may stand in a place and still be a name, by the text `before` it."""
    if before.endswith(("'", '"')):
        return Filling.PHRASE
    if not _BEFORE_A_NAME.search(before[-20:]):
        return Filling.NAME
    words = values.split()
    if len(words) <= 4 and not any(VERB.search(one) or _STATE.fullmatch(one) for one in words):
        return Filling.PHRASE  # mary ann
    # Mildred looks like a verb. But where both do, as in `user deleted`, they are.
    return Filling.VERB if plainer < Filling.VERB else Filling.NAME


def _filling(value: str, template: Template) -> Filling:
    if _HEXADECIMAL.fullmatch(value):
        return Filling.VALUE
    return Filling.TROUBLE if _STATE.fullmatch(value) else filling_of(value, template.words)
