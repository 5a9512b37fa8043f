"""How grave a line is, by the level in its text or in a field beside it."""

import re

MILD, ERROR, FATAL = range(3)
LEVEL_NAMES = ("", "error", "fatal")

_WORDS = {
    FATAL: "fatal|ftl|panic|crit|critical|alert|emerg|emergency",
    ERROR: "error|err|erro|eror|severe|fail",
    MILD: "trace|debug|dbg|info|inf|notice|warn|warning|wrn",
}
_LEVEL_OF = {word: level for level, words in _WORDS.items() for word in words.split("|")}
_LEVEL_OF |= {"f": FATAL, "e": ERROR, "traceback": ERROR, "exception in thread": ERROR}

_ANY = "|".join(_WORDS.values())
_KEY = r"""(?:level|lvl|severity)["']?[=:] ?["']?"""
_IN_TEXT = re.compile(
    "|".join(
        [
            rf"\b({_ANY.upper()})\b(?!=)",
            rf"(?i:(?:[\[<|]|\[\w+:|{_KEY})({_ANY}))\b(?![=.-])",
            rf"(?i:^(error|fatal|panic|{_WORDS[MILD]}))\s",
            rf"(?i:(?<![\w.-])({_ANY}))(?::|\s[-|]\s)",
            r"^([IWEF])\d{4} ",  # glog
            r"^[\d ]*([VDIWEF])[/ ][^:\s]+[\s\d()]*: ",  # logcat
            r"(?<![\w./-])((?i:fatal|panic)|Traceback|Exception in thread)\b(?![=-]|\.\w)",
        ]
    )
)
_HEAD = 300  # characters that a level is looked for in
_FIELD = re.compile(r"(?i)(?:^|[._@]|log)(?:l|level|lvl|severity|priority)(?:_?(?:name|text))?$")


def level_in_text(line: str) -> int:
    """The first level decides, since an INFO line may well quote an error."""
    found = _IN_TEXT.search(line, 0, _HEAD)
    return _LEVEL_OF.get(found[found.lastindex or 0].lower(), MILD) if found else MILD


def is_level_field(name: str) -> bool:
    return bool(_FIELD.search(name))


def level_of_value(value: object) -> int:
    """A word, a severity of syslog's, or a number of pino's and Bunyan's."""
    text = str(value).strip().lower()
    numbers = {"0": FATAL, "1": FATAL, "2": FATAL, "3": ERROR, "50": ERROR, "60": FATAL}
    return numbers.get(text) or _LEVEL_OF.get(text, MILD)
