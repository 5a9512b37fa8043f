"""Patterns for the time and the level that a log puts at the start of a line."""

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = "[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?"
_DATE = f"[0-9]{{1,4}}[-/.](?:[0-9]{{1,2}}|{MONTH})[-/.][0-9]{{1,4}}"
_ZONE = "(?: ?(?:[+-][0-9]{2}:?[0-9]{2}|UTC|GMT)|Z|[+-][0-9]{2})?"
ISO_TIME = f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_CLOCK}{_ZONE}"
SYSLOG_TIME = f"{MONTH} +[0-9]{{1,2}} (?:[0-9]{{4}} )?{_CLOCK}"
TIME = "|".join(
    [
        f"{_DATE}[T :_]{_CLOCK}(?: [AP]M)?{_ZONE}",
        f"(?:[A-Z][a-z]{{2}} )?{SYSLOG_TIME}(?: (?:19|20)[0-9]{{2}}(?-u:\\b))?",
        f"{MONTH} [0-9]{{1,2}}, [0-9]{{4}} {_CLOCK}(?: [AP]M)?",
        f"(?:[A-Z][a-z]{{2}}, )?[0-9]{{1,2}} {MONTH} [0-9]{{4}} {_CLOCK}{_ZONE}",
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}",
        r"1[0-9]{9}(?:[0-9]{3}|\.[0-9]{1,9})?(?-u:\b)",
        _CLOCK,
    ]
)
LEADING_TIME = rf"^\[?(?:{TIME})"
LEVEL = r"(?-u:\b)(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|CRITICAL|FATAL)(?-u:\b)"
