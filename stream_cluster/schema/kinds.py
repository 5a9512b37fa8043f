"""Telling what a field holds from its name and values: a measurement, an id, a message."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal, TypeVar

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.formats.names import MESSAGE_NAME, positional_names
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.records import Wanted
from stream_cluster.formats.stamps import MONTH
from stream_cluster.schema.decoder import NO_READING
from stream_cluster.schema.metrics import has_series
from stream_cluster.schema.sample import Sample, check_width

Values = Mapping[str, list[Any]]
Tested = TypeVar("Tested")

FEW_VALUES = 32
OFTEN_EMPTY = 0.1
_MOST_LABELS = 100
MEASUREMENT = "a measurement"

_COUNTER_NAME = (
    r"(^|[ ._])(id|uid|seq|rowid|row[ _]?(number|num|no|nr))$"
    r"|^(#|no\.|row|idx|index|sequence|column 1|unnamed: 0|__index_level_0__)$"
)
_NUMBERED = (
    "account|acct|card|customer|user|session|process|thread|flow|trace|span|request|event|order"
    "|invoice|ticket|serial|phone|device|job|task|line|transaction|txn?|trx|x|req|msg|conn|query"
)
_ID_NAME = (
    r"(^|[ ._-])(id|e?uid|e?gid|p?pid|tid|uuid|mmsi|imei|inode|asn|zip|zipcode|postcode"
    rf"|account|phone|line|thread|process|goroutine|lsn|({_NUMBERED})[ _-]?(id|number|num|no|nr))$"
)
_PERSON_NAME = (
    r"(^|[ ._-])(user|login|e?mail|customer|client|member|owner|author|actor|(first|last)[ _]?name)"
    r"([ ._-]?name)?$"
)
_PORT_NAME = (
    r"(^|[ ._-])((s|d|src|dst|dest|source|local|remote|client|server)?port|[sd]pt)$"
    r"|^id\.(orig|resp)_p$"
)
_VERSION_NAME = r"(^|[ ._-])(version|ver|revision|release)$"
_SERIES_NAME = r"^(table|series|run|trial|batch|segment|offset)$"
_SIZE_NAME = r"bytes|size|mem|rss|heap|disk"
_QUANTITY_NAME = (
    rf"{_SIZE_NAME}|duration|latency|elapsed|took|time|millis|count|total|length|rows|amount|price"
    r"|(^|[ ._-])([mun]?s|secs?|seconds|len|value|rate|temp|load|cpu|percent|pct)$"
)
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_ADDRESS = re.compile(
    r"(\d{1,3}\.){3}\d{1,3}(:\d+|/\d+)?|(?=.*([a-f]|::))([0-9a-f]{0,4}:){2,7}[0-9a-f.]*", re.I
)
_LABEL_NAME = r"(^|[ ._])(label|class|target|cluster|anomaly|changepoint|outlier)$"
_GROUP_NAME = r"^(topic|group|category|fold|split|window|episode)$"
_PATH_NAME = r"(^|[ ._-])(path|ur[il]|uri-stem)$"
_CODE_NAME = r"(^|[ ._-])(status|code|type|kind|level|severity)$"
_TIME_NAME = (
    r"(^|[ ._@])(t|ts|at|when|time|timestamp|date|datetime|epoch|created|updated|modified|expires)"
    r"([ ._]|$)"
)
_LETTERED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w-]+")
_DATE_OR_CLOCK = re.compile(
    r"\W?(\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(?![.\d])|(\w{3} +\d+ )?\d+:\d\d|\d{8}T\d{6}"
    r"|\d{6,8} \d{6}$|(\d{4}|\d{8}|\d\d[-/.]\d\d)[ -]\d+:\d\d:\d\d|\d{4}(-\d\d){3}\."
    rf"|([a-z]{{3,9}},? )?(\d\d?[a-z]* {MONTH}[a-z]*|{MONTH}[a-z]* +\d\d?[a-z]*)"
    r",? (\d{4}|\d\d:\d\d))",
    re.I,
)


class Field:
    """What the rules may ask of any field. `values` are those of the inspected records."""

    def __init__(self, name: str, values: Values) -> None:
        self.name, self._values = name, values
        self.given = _given(values.get(name, []))

    def is_named(self, pattern: str) -> bool:
        """`userId` counts as `user_id`."""
        return bool(re.search(pattern, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).lower()))

    def is_quantity(self) -> bool:
        return self.is_named(_QUANTITY_NAME) or not all(str(one).isdecimal() for one in self.given)


class Text(Field):
    def __init__(self, name: str, values: Values) -> None:
        super().__init__(name, values)
        self.texts = [str(value) for value in self.given if not isinstance(value, dict | list)]
        self.distinct = len(set(self.texts))

    @property
    def kind(self) -> str:
        return _kind(self, _TEXT_RULES)

    def is_rare(self) -> bool:
        return 2 * len(self.given) < max(map(len, self._values.values()))

    def is_address(self) -> bool:
        return 2 * sum(bool(_ADDRESS.fullmatch(text[:60])) for text in self.texts) > len(self.texts)

    def is_message(self) -> bool:
        """Of a log: what was said, or what was asked of a web server."""
        is_said = MESSAGE_NAME.search(self.name) and _words_in(self.texts) > 1
        is_asked = self.is_named(_PATH_NAME) and any(
            "method" in one.lower() for one in self._values
        )
        return self.distinct > 1 and bool(is_said or is_asked)

    def is_prose(self) -> bool:
        return _words_in(self.texts) >= 3

    def recurs(self) -> bool:
        return 4 * self.distinct <= len(self.texts)

    def is_category(self) -> bool:
        return self.distinct <= FEW_VALUES and (self.recurs() or not self.is_prose())


class _Number(Field):
    """`numbers` are all that the field has in the sample, and at least one."""

    def __init__(self, name: str, values: Values, numbers: Floats) -> None:
        super().__init__(name, values)
        self.numbers, self.distinct = numbers, len(np.unique(numbers))
        self.is_whole = bool(np.all(numbers == np.round(numbers)))
        self.low, self.high = np.quantile(numbers, [0.1, 0.9], method="nearest")
        with np.errstate(over="ignore"):
            self.steps = np.diff(numbers)
        rises, self.falls = np.count_nonzero(self.steps > 0), np.count_nonzero(self.steps < 0)
        moves = rises + self.falls
        self.goes_one_way = bool(moves >= 4 and min(rises, self.falls) <= 0.1 * moves)

    def is_among(self, names: Sequence[str]) -> bool:
        """Whether it has one of these names, and the first two are there as well."""
        if self.name.lower() not in names:
            return False
        beside = {name.lower() for name, own in self._values.items() if is_numeric(own)}
        return beside.issuperset(names[:2])

    def is_timestamp(self) -> bool:
        is_date = any(
            6e8 * unit < self.low <= self.high < 4e9 * unit for unit in (1, 1e3, 1e6, 1e9)
        )
        if self.is_named(_TIME_NAME):
            return is_date or self.goes_one_way
        is_date &= not self.is_named(_SIZE_NAME)
        return is_date and (self.goes_one_way or _is_nearly_sorted(self.numbers))

    def steps_by_one(self) -> bool:
        steps = self.steps
        return len(steps) >= 4 and max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9

    def is_unique(self) -> bool:
        return self.goes_one_way or self.distinct == len(self.numbers)

    def is_http_status(self) -> bool:
        is_mostly_ok = len(self.numbers) >= 20 and np.median(self.numbers) == 200
        return bool(is_mostly_ok and np.isin(self.numbers, list(HTTPStatus)).all())

    def has_letters(self) -> bool:
        """Codes that are mostly digits. A gauge's words for trouble are few."""
        texts = {value for value in self.given if isinstance(value, str)}
        lettered = sum(not is_numeral(text) for text in filter(_LETTERED.fullmatch, texts))
        return lettered >= max(3, len(self.given) / 100)

    def is_padded(self) -> bool:
        """Long numbers of one length, some with zeros in front, name things."""
        given = self.given
        if not all(isinstance(value, str) and value.isdecimal() for value in given):
            return False
        return len(set(map(len, given))) == 1 and any(re.match(r"0\d{7}", one) for one in given)


# What a field is, if it is no measurement. The first rule that holds gives the answer.
_NUMBER_RULES: list[tuple[str, Callable[[_Number], object]]] = [
    ("part of a date", lambda field: field.is_among(_CALENDAR)),
    ("a timestamp", _Number.is_timestamp),
    ("a version", lambda field: field.is_named(_VERSION_NAME)),
    (MEASUREMENT, lambda field: not field.is_whole),
    (MEASUREMENT, lambda field: field.is_among(("us", "sy", "id"))),  # a processor's idle time
    ("a row counter", _Number.steps_by_one),
    ("an id", lambda field: field.is_named(_ID_NAME)),
    ("an id", lambda field: field.is_named(_COUNTER_NAME) and field.is_unique()),
    # Nothing but a size is measured to sixteen digits.
    ("an id", lambda field: field.low >= 1e15 and not field.is_named(_SIZE_NAME)),
    ("a series number", lambda field: field.is_named(_SERIES_NAME) and not field.falls),
    ("a port", lambda field: field.is_named(_PORT_NAME)),
    ("a label", lambda field: field.is_named(_LABEL_NAME) and field.distinct <= _MOST_LABELS),
    ("a code", lambda field: field.is_named(_CODE_NAME) and field.distinct <= FEW_VALUES),
    ("a label", lambda field: field.is_named(_GROUP_NAME) and field.high < 10 * _MOST_LABELS),
    ("a code", _Number.is_http_status),
    ("an id", lambda field: field.is_padded() or field.has_letters()),
    (MEASUREMENT, lambda field: True),
]
_SERIES_RULES: list[tuple[str, Callable[[_Number], object]]] = [
    ("a timestamp", lambda field: field.name in ("time", "timestamp")),
    (MEASUREMENT, lambda field: True),  # A metric's values may look like anything.
]
_TEXT_RULES: list[tuple[str, Callable[[Text], object]]] = [
    ("empty", lambda field: not field.given),
    ("nested", lambda field: len(field.texts) < len(field.given)),
    ("a timestamp", lambda field: _looks_like_time(field.given)),
    ("an address", Text.is_address),
    ("words", lambda field: MESSAGE_NAME.search(field.name) or field.is_named("_message$")),
    ("often empty", Text.is_rare),
    ("an id", lambda field: field.is_named(_ID_NAME)),
    ("a name", lambda field: field.is_named(_PERSON_NAME)),  # However few so far, more will come.
    ("a category", Text.is_category),
    ("words", Text.is_prose),
    ("text", lambda field: True),
]


def number_kind(name: str, numbers: Floats) -> str | None:
    """Why a field with these values, of which one is enough, is no measurement."""
    kind = _kind(_Number(name, {name: numbers.tolist()}, numbers), _NUMBER_RULES)
    return None if kind == MEASUREMENT else kind


def kind_of(name: str, values: Values) -> Literal["number", "category", "words"]:
    """What a field that `--features` names is taken as."""
    texts = [value for value in _given(values[name]) if isinstance(value, str)]
    is_switch = {text.lower() for text in texts} <= {"true", "false"}
    if is_switch or is_numeric(values[name]):
        return "number"
    distinct, is_phrase = len(set(texts)), _words_in(texts) > 1
    if is_phrase:  # Too few phrases to have come twice may well be free text.
        return "category" if distinct <= min(FEW_VALUES, len(texts) / 4) else "words"
    return "category" if distinct <= max(FEW_VALUES, len(texts) / 2) else "words"


def shape_of(values: Sequence[Any]) -> int | None:
    """The usual length of these values if most are arrays, else None."""
    if not is_numeric(values):
        return None
    lengths = Counter(len(_items(value) or ()) or None for value in _given(values))
    return lengths.most_common(1)[0][0]


def usual_row_width(values: Values) -> int | None:
    """For rows whose values have no names, how many most of them have."""
    if not values or tuple(values) != positional_names(len(values)):
        return None
    return sum(2 * len(column) >= len(values["x0"]) for column in values.values())


def time_candidates(sample: Sample) -> tuple[list[str], list[str]]:
    """The fields that look like times, those named so first; and numbers that may be times."""
    values = sample.values
    texts = [name for name in values if _looks_like_time(values[name])]
    plain = {name: None for name, own in values.items() if is_numeric(own) and not shape_of(own)}
    kinds = number_kinds(sample, np.ones(len(sample), bool), plain, np.empty(0))
    numbers = [name for name, kind in kinds.items() if kind == "a timestamp"]
    named = [
        name
        for name in values
        if name in (*texts, *numbers) and Field(name, values).is_named(_TIME_NAME)
    ]
    # A time of day under another name may be a duration.
    dated = [name for name in texts if not re.match(r"\d+:", str(_given(values[name])[0]))]
    # A number that only keeps rising may be a counter, unless it opens a row with no names.
    unnamed = [name for name in numbers if name == "x0"]
    likely = list(dict.fromkeys([*named, *dated, *unnamed]))
    return likely, [name for name in numbers if name not in likely]


def _kind(field: Tested, rules: list[tuple[str, Callable[[Tested], object]]]) -> str:
    return next(kind for kind, holds in rules if holds(field))


def number_kinds(
    sample: Sample, among: Flags, shapes: Mapping[str, int | None], missing: Floats
) -> dict[str, str]:
    wanted = Wanted(shapes, [])
    check_width(wanted.width)
    if not shapes:
        return {}
    numbers = sample.columns(wanted).numbers[among]
    present = np.isfinite(numbers) & ~np.isin(numbers, missing)
    kinds, measured = {}, {}
    rules = _SERIES_RULES if has_series(sample) else _NUMBER_RULES
    for name, span in wanted.spans().items():
        rows, kind = np.asarray(present[:, span].all(axis=1)), MEASUREMENT
        if shapes[name] is None and rows.any():
            kind = _kind(_Number(name, sample.values, numbers[rows, span.start]), rules)
        if kind == MEASUREMENT:
            measured[name] = int(rows.sum())
        else:
            kinds[name] = kind
    # Against the fullest field, so that records of another kind count against none.
    fullest = max(measured.values(), default=0)
    least = fullest - min(max(OFTEN_EMPTY * fullest, 2), fullest / 2)
    return kinds | {
        name: "often empty" if measured[name] < least else MEASUREMENT for name in measured
    }


def _is_nearly_sorted(values: Floats) -> bool:
    """As the starting times of requests are, in a log that is written when they end."""
    if len(values) < 20:
        return False
    ranks = np.searchsorted(np.sort(values), values)
    return bool(ranks.any() and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9)


def _words_in(texts: Sequence[str]) -> float:
    return float(np.median([len(text.split(None, 9)) for text in texts]))


def _given(values: Sequence[Any]) -> list[Any]:
    return [
        value
        for value in values
        if value is not None and not (isinstance(value, str) and value.lower() in NO_READING)
    ]


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, str) and value[:1] in ("[", "{") and value[-1:] in "]}":
        return value[1:-1].replace(",", " ").replace(";", " ").split()
    return value if isinstance(value, list) else None


def _is_number(value: Any) -> bool:
    return is_numeral(value) if isinstance(value, str) else type(value) in (int, float)


def is_numeric(values: Sequence[Any]) -> bool:
    given = _given(values)
    numeric = sum(all(map(_is_number, (_items(value) or [value])[:8])) for value in given)
    return numeric > 0 and 2 * numeric >= len(given)


def _looks_like_time(values: Sequence[Any]) -> bool:
    given = _given(values)
    dated = sum(isinstance(v, str) and len(v) < 40 and bool(_DATE_OR_CLOCK.match(v)) for v in given)
    return 2 * dated > len(given) and not is_numeric(given)
