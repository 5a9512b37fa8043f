"""Patterns for the time and the level that a log puts in a line."""

# Each zone's hours ahead of UTC, by its abbreviation.
ZONES = {
    **{"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6},
    **{"CDT": -5, "EST": -5, "EDT": -4, "AST": -4, "ADT": -3, "BRT": -3, "NST": -3.5, "NDT": -2.5},
    **{"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2},
    **{"EEST": 3, "MSK": 3, "IDT": 3, "WAT": 1, "SAST": 2, "EAT": 3, "PKT": 5, "IST": 5.5},
    **{"WIB": 7, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "ACDT": 10.5},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_END = r"(?-u:\b)"
_CLOCK = "[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?"
_DATE = f"[0-9]{{1,4}}[-/.](?:[0-9]{{1,2}}|{MONTH})[-/.][0-9]{{1,4}}"
_MONTH_AND_DAY = "(?:0[1-9]|1[0-2])[0-3][0-9]"
_YEAR = "(?:19|20)[0-9]{2}"
_ZONE_NAME = f"(?:UTC|GMT|{'|'.join(ZONES)}){_END}"
_ZONE = f"(?: ?(?:[+-][0-9]{{2}}:?[0-9]{{2}}|{_ZONE_NAME})|Z|[+-][0-9]{{2}})?"
ISO_TIME = f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_CLOCK}{_ZONE}"
SYSLOG_TIME = f"{MONTH} +[0-9]{{1,2}} (?:[0-9]{{4}} )?{_CLOCK}"
DATED_TIME = "|".join(
    [
        f"{_DATE}[T :_]{_CLOCK}(?: [AP]M)?{_ZONE}",
        f"(?:[A-Z][a-z]{{2}} )?{SYSLOG_TIME}(?:(?: {_ZONE_NAME})? {_YEAR}{_END})?",
        f"{MONTH} [0-9]{{1,2}}, [0-9]{{4}} {_CLOCK}(?: [AP]M)?",
        f"(?:[A-Z][a-z]{{2}}, )?[0-9]{{1,2}} {MONTH} [0-9]{{4}} {_CLOCK}{_ZONE}",
        "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}",
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}-[0-9]{2}\.[0-9]{2}\.[0-9]{2}(?:\.[0-9]{1,9})?",
        f"{_YEAR}{_MONTH_AND_DAY}[ -]{_CLOCK}",
        f"(?:{_YEAR}|[0-9]{{2}}){_MONTH_AND_DAY}[T ][0-2][0-9][0-5][0-9][0-5][0-9]{_END}",
        f"[0-9]{{2}}[-/.][0-9]{{2}} {_CLOCK}",
        f"{_MONTH_AND_DAY} {_CLOCK}",
    ]
)
_EPOCH = rf"1[0-9]{{9}}(?:[0-9]{{3}}|\.[0-9]{{1,9}})?{_END}"
LEADING_TIME = rf"^\[?(?:{DATED_TIME}|{_EPOCH}|{_CLOCK})"
LEVEL = rf"{_END}(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|CRITICAL|FATAL){_END}"
