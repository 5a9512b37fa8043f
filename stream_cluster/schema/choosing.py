"""Telling what fields hold, and choosing the features where the user named none."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import positional_names
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.records import Wanted
from stream_cluster.formats.stamps import MONTH
from stream_cluster.schema.decoder import NO_READING
from stream_cluster.schema.sample import Sample, check_width, listed
from stream_cluster.schema.schema import Feature

Values = Mapping[str, list[Any]]

FEW_VALUES = 32
_OFTEN_EMPTY = 0.1
_FIRST_RECORDS = 200
_MOST_LABELS = 100

_COUNTER_NAME = re.compile(
    r"(^|[ ._])(id|uid|seq|rowid|row[ _]?(number|num|no|nr))$"
    r"|^(#|no\.|row|idx|index|sequence|column 1|unnamed: 0|__index_level_0__)$"
)
_NUMBERED = (
    "account|acct|card|customer|user|session|process|thread|flow|trace|span|request|event|order"
    "|invoice|ticket|serial|phone|device|job|task|line"
)
_ID_NAME = re.compile(
    r"(^|[ ._-])(id|e?uid|e?gid|p?pid|tid|uuid|mmsi|imei|inode|asn|zip|zipcode|postcode"
    rf"|account|phone|({_NUMBERED})[ _-]?(id|number|num|no|nr))$"
)
_PORT_NAME = re.compile(
    r"(^|[ ._-])((s|d|src|dst|dest|source|local|remote|client|server)?port|[sd]pt)$"
    r"|^id\.(orig|resp)_p$"
)
_VERSION_NAME = re.compile(r"(^|[ ._-])(version|ver|revision|release)$")
_SERIES_NAME = re.compile(r"^(table|series|run|trial|batch|segment|offset)$")
_SIZE_NAME = re.compile(r"bytes|size|mem|rss|heap|disk")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_ADDRESS = re.compile(
    r"(\d{1,3}\.){3}\d{1,3}(:\d+|/\d+)?|(?=.*([a-f]|::))([0-9a-f]{0,4}:){2,7}[0-9a-f.]*", re.I
)
_LABEL_NAME = re.compile(r"(^|[ ._])(label|class|target|cluster|anomaly|changepoint|outlier)$")
_CODE_NAME = re.compile(r"(^|[ ._-])(status|code|type|kind|level|severity)$")
_TIME_NAME = re.compile(
    r"(^|[ ._@])(t|ts|at|when|time|timestamp|date|datetime|epoch|created|updated|modified|expires)"
    r"([ ._]|$)"
)
_MESSAGE_NAME = re.compile(r"(^|[ ._])(message|msg|text|log)$")
_DATE_OR_CLOCK = re.compile(
    r"\W?(\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(?![.\d])|(\w{3} +\d+ )?\d+:\d\d|\d{8}T\d{6}"
    r"|\d{6,8} \d{6}$|(\d{4}|\d{8}|\d\d[-/.]\d\d)[ -]\d+:\d\d:\d\d|\d{4}(-\d\d){3}\."
    rf"|([a-z]{{3,9}},? )?(\d\d?[a-z]* {MONTH}[a-z]*|{MONTH}[a-z]* +\d\d?[a-z]*)"
    r",? (\d{4}|\d\d:\d\d))",
    re.I,
)


class Choice(NamedTuple):
    features: list[Feature]
    left_out: dict[str, str]  # field -> why


def choose_features(
    sample: Sample,
    among: Flags,
    taken: Collection[str],
    kept: Collection[str],
    missing: Floats,
    *,
    with_text: bool,
    or_else: bool = True,
) -> Choice:
    """The measurements, and all the useful text too if `with_text`.

    `or_else` takes free text if there is no measurement, and failing that any number that varies.
    """
    values = {
        name: column
        for name, column in sample.inspect(among).items()
        if not _is_within(name, taken) and not name.startswith("@")  # Kafka's and a recording's
    }
    numeric = [name for name, column in values.items() if _is_numeric(column)]
    shapes = {name: shape_of(values[name]) for name in numeric}
    useful = ["", "words", "a category", "a code"] if with_text else [""]
    width = usual_row_width(sample.values)
    if width and not any(records.header for records in sample.batches):
        # An array's columns are all meant as features.
        names = [name for name in numeric if int(name[1:]) < width]
        reasons = dict.fromkeys(_only_copied(names, kept), "named by --keep")
    else:
        names = list(values)
        reasons = _numbers_left_out(sample, among, shapes, missing, patient=with_text)
        reasons |= {name: _text_reason(name, values) for name in names if name not in shapes}
        others = [name for name in names if reasons.get(name, "") in useful]
        reasons |= dict.fromkeys(_only_copied(others, kept), "named by --keep")

    # Each of these is taken only if nothing better is there.
    wanted = [
        useful,
        ["words"],
        ["a label", "a code", "a row counter", "a series number", "a timestamp"],
    ]
    for kinds in wanted if or_else else wanted[:1]:
        chosen = [name for name in names if reasons.get(name, "") in kinds]
        if kinds is wanted[-1]:
            chosen = [name for name in chosen if name in shapes]
        if chosen:
            features = [_feature(name, reasons.get(name), shapes, with_text) for name in chosen]
            return Choice(features, {n: why for n, why in reasons.items() if n not in chosen})
    found = listed([f"{name} ({why})" for name, why in reasons.items()] or list(sample.values))
    raise UsageError(
        f"there is no numeric field or free text to cluster on among {found or 'none'}; "
        "name the fields with --features, or check --separator and --format"
    )


def kind_of(name: str, values: Values) -> Literal["number", "category", "words"]:
    """What a field that `--features` names is taken as."""
    texts = [value for value in _given(values[name]) if isinstance(value, str)]
    is_switch = {text.lower() for text in texts} <= {"true", "false"}
    if is_switch or _is_numeric(values[name]):
        return "number"
    distinct, is_phrase = len(set(texts)), _words_in(texts) > 1
    if is_phrase:  # Too few phrases to have come twice may well be free text.
        return "category" if distinct <= min(FEW_VALUES, len(texts) / 4) else "words"
    return "category" if distinct <= max(FEW_VALUES, len(texts) / 2) else "words"


def shape_of(values: Sequence[Any]) -> int | None:
    """The usual length of these values if most are arrays, else None."""
    if not _is_numeric(values):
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
    shapes = {name: None for name in values if _is_numeric(values[name])}
    shapes = {name: None for name in shapes if shape_of(values[name]) is None}
    reasons = _numbers_left_out(sample, np.ones(len(sample), bool), shapes, np.empty(0))
    numbers = [name for name, reason in reasons.items() if reason == "a timestamp"]
    named = [
        name for name in values if name in (*texts, *numbers) and _TIME_NAME.search(_words(name))
    ]
    # A time of day under another name may be a duration.
    dated = [name for name in texts if not re.match(r"\d+:", str(_given(values[name])[0]))]
    # A number that only keeps rising may be a counter, unless it opens a row with no names.
    unnamed = [name for name in numbers if name == "x0"]
    likely = list(dict.fromkeys([*named, *dated, *unnamed]))
    return likely, [name for name in numbers if name not in likely]


def _feature(name: str, reason: str | None, shapes: Mapping[str, int | None], raw: bool) -> Feature:
    if reason == "words":
        return Feature(name, "words")
    if raw and reason in ("a category", "a code"):
        return Feature(name, "category")
    return Feature(name, length=shapes[name])


def _numbers_left_out(
    sample: Sample,
    among: Flags,
    shapes: Mapping[str, int | None],
    missing: Floats,
    *,
    patient: bool = False,
) -> dict[str, str]:
    """If `patient`, a field that was there at first stays, since its going is worth a flag."""
    wanted = Wanted(shapes, [])
    check_width(wanted.width)
    if not shapes:
        return {}
    numbers = sample.columns(wanted).numbers[among]
    present = np.isfinite(numbers) & ~np.isin(numbers, missing)
    filled = {name: np.asarray(present[:, at].all(axis=1)) for name, at in wanted.spans().items()}
    reasons = {
        name: reason
        for name, span in wanted.spans().items()
        if shapes[name] is None
        and (reason := _bookkeeping(name, numbers[filled[name], span.start]))
    }
    dated = [name for name in shapes if name.lower() in _CALENDAR]
    if {"year", "month"} <= set(map(str.lower, dated)):
        reasons |= dict.fromkeys(dated, "part of a date")
    reasons |= {
        name: "an id"
        for name in shapes
        if name not in reasons and _is_padded(sample.values.get(name, []))
    }
    measured = {name: rows for name, rows in filled.items() if name not in reasons}
    empty = _often_empty(measured)
    if patient:
        empty &= _often_empty({name: rows[:_FIRST_RECORDS] for name, rows in measured.items()})
    return reasons | {name: "often empty" for name in measured if name in empty}


def _often_empty(filled: Mapping[str, Flags]) -> set[str]:
    """Measured against the fullest field, so that records of another kind count against none."""
    counts = {name: int(rows.sum()) for name, rows in filled.items()}
    fullest = max(counts.values(), default=0)
    allowed = min(max(_OFTEN_EMPTY * fullest, 2), fullest / 2)
    return {name for name, count in counts.items() if fullest - count > allowed}


def _bookkeeping(name: str, values: Floats) -> str | None:
    """Why a numeric field says where a record stands or what it is, and not what it measured."""
    if not len(values):
        return None
    words = _words(name)
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    one_way = rising + falling >= 4 and min(rising, falling) <= 0.1 * (rising + falling)
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    since_1970 = any(6e8 * unit < low <= high < 4e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    named_time = _TIME_NAME.search(words) is not None
    in_order = (one_way or _is_nearly_sorted(values)) and not _SIZE_NAME.search(words)
    if (since_1970 and (in_order or named_time)) or (named_time and one_way):
        return "a timestamp"
    if _VERSION_NAME.search(words):
        return "a version"
    if not np.all(values == np.round(values)):
        return None
    distinct = len(np.unique(values))
    if len(steps) >= 4 and max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9:
        return "a row counter"
    is_unique = one_way or distinct == len(values)
    if _ID_NAME.search(words) or (_COUNTER_NAME.search(words) and is_unique):
        return "an id"
    if low >= 1e15 and not _SIZE_NAME.search(words):  # Nothing is measured to sixteen digits.
        return "an id"
    if _SERIES_NAME.search(words) and not falling:
        return "a series number"
    if _PORT_NAME.search(words):
        return "a port"
    if _LABEL_NAME.search(words) and distinct <= _MOST_LABELS:
        return "a label"
    is_status = (
        len(values) >= 20 and np.median(values) == 200 and np.isin(values, list(HTTPStatus)).all()
    )
    return "a code" if is_status or (_CODE_NAME.search(words) and distinct <= FEW_VALUES) else None


def _is_nearly_sorted(values: Floats) -> bool:
    """As the starting times of requests are, in a log that is written when they end."""
    if len(values) < 20:
        return False
    ranks = np.searchsorted(np.sort(values), values)
    return bool(ranks.any() and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9)


def _is_padded(values: Sequence[Any]) -> bool:
    """Long numbers of one length, some with zeros in front, name things."""
    given = _given(values)
    if not all(isinstance(value, str) and value.isdecimal() for value in given):
        return False
    return len(set(map(len, given))) == 1 and any(re.match(r"0\d{7}", value) for value in given)


def _text_reason(name: str, values: Values) -> str:
    """What a field that is not numeric holds."""
    given = _given(values[name])
    if not given:
        return "empty"
    if not all(isinstance(value, str | bool | int | float) for value in given):
        return "nested"
    if _looks_like_time(given):
        return "a timestamp"
    texts = list(map(str, given))
    if 2 * sum(_ADDRESS.fullmatch(text[:60]) is not None for text in texts) > len(texts):
        return "an address"
    if _MESSAGE_NAME.search(_words(name)):
        return "words"
    if 2 * len(given) < max(map(len, values.values())):
        return "often empty"
    if _ID_NAME.search(_words(name)):
        return "an id"
    if len(set(texts)) <= FEW_VALUES and (
        _words_in(texts) < 3 or 4 * len(set(texts)) <= len(texts)
    ):
        return "a category"
    return "words" if _words_in(texts) >= 3 else "text"


def _only_copied(names: Collection[str], kept: Collection[str]) -> list[str]:
    """A kept field is a label or an id, unless there is nothing else to cluster on."""
    copied = [name for name in names if _is_within(name, kept)]
    return copied if len(copied) < len(names) else []


def _is_within(name: str, names: Collection[str]) -> bool:
    parents = (name[:at] for at, letter in enumerate(name) if letter == ".")
    return name in names or any(parent in names for parent in parents)


def _words(name: str) -> str:
    """`userId` as `user_id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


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


def _is_numeric(values: Sequence[Any]) -> bool:
    given = _given(values)
    numeric = sum(all(map(_is_number, (_items(value) or [value])[:8])) for value in given)
    return numeric > 0 and 2 * numeric >= len(given)


def _looks_like_time(values: Sequence[Any]) -> bool:
    given = _given(values)
    dated = sum(isinstance(v, str) and len(v) < 40 and bool(_DATE_OR_CLOCK.match(v)) for v in given)
    return 2 * dated > len(given) and not _is_numeric(given)
