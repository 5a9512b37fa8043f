"""What every format of metrics gives: a sample of a series, which is a name and its labels.

A sample is a flat record. It has `@series`, which spells the series as `cpu{core="0",host="a"}`;
`__name__` and each label, as text; `time` in seconds, if it is known; and its values.
"""

import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache, wraps
from typing import Any, TypeVar

import orjson
import polars as pl

from stream_cluster.formats.json_values import shallow

SERIES = "@series"
NAME = "__name__"
TYPE = "@type"  # of the samples that are no plain readings
COUNTER, BUCKET, CREATED = "counter", "bucket", "created"
MAX_LABEL_BYTES = 16 * 1024  # of one series, since they are copied into each of its samples

Labels = Mapping[str, Any]
Text = TypeVar("Text", str, bytes)
Result = TypeVar("Result")

_OWN_FIELDS = ("time", "value", SERIES, TYPE)
_BARE = r'[^\s{}",=\\\x00-\x1f]+'
_TOKEN = rf'{_BARE}|"(?:[^"\\]|\\.)*"'
_PAIR = re.compile(f"[{{,]({_TOKEN})=({_TOKEN})")
_TELEGRAF_KEYS = {"name", "fields", "timestamp"}
_REMEMBERED_SERIES = 50_000
_LONGEST_REMEMBERED = 2000


def remembered(find: Callable[[Text], Result]) -> Callable[[Text], Result]:
    """The same series come again and again. Very long ones would let the cache grow too far."""
    cached = lru_cache(maxsize=_REMEMBERED_SERIES)(find)
    return wraps(find)(lambda text: (cached if len(text) <= _LONGEST_REMEMBERED else find)(text))


def each_distinct(texts: pl.Series, find: Callable[[str], str | None]) -> pl.Series:
    """What `find` gives for each text. It is asked once for those that are alike."""
    distinct = texts.drop_nulls().unique()
    found = pl.Series(list(map(find, distinct.to_list())), dtype=pl.String)
    return texts.replace_strict(distinct, found, default=None, return_dtype=pl.String)


def series_text(*groups: Labels) -> str:
    """The same for labels in any order. An empty one counts as absent, as in Prometheus.

    Later groups come last, and a name that an earlier group has is given `exported_` in front.
    """
    labels: dict[str, str] = {}
    for group in groups:
        for name, value in sorted(group.items()):
            if value not in (None, ""):
                text = value if isinstance(value, str) else orjson.dumps(value).decode()
                labels[_unused(name, labels)] = text
    metric = _token(labels.pop(NAME)) if NAME in labels else ""
    pairs = ",".join(f"{_token(name)}={_quoted(value)}" for name, value in labels.items())
    return f"{metric}{{{pairs}}}" if pairs or not metric else metric


@remembered
def labels_of(series: str) -> Mapping[str, str]:
    """Those that `series_text` was given, with the name."""
    metric = re.match(_TOKEN, series)
    pairs = _PAIR.findall(series, metric.end() if metric else 0)
    labels = {NAME: _unquoted(metric[0])} if metric else {}
    return labels | {_unquoted(name): _unquoted(value) for name, value in pairs}


def series_fields(series: str) -> dict[str, str]:
    """Those that every sample of this series has."""
    labels = labels_of(series)
    taken = {*labels, *_OWN_FIELDS}
    own = {_unused(n, taken) if n in _OWN_FIELDS else n: value for n, value in labels.items()}
    return {SERIES: series} | own


def label_values(series: str) -> dict[str, str]:
    """The fields that say which series a sample is of, also as Telegraf's JSON names them."""
    labels = labels_of(series)
    telegraf = {"name" if name == NAME else f"tags.{name}": text for name, text in labels.items()}
    return telegraf | series_fields(series)


def label_fields(series: str) -> set[str]:
    return set(label_values(series))


def line_start(series: str) -> bytes:
    """A sample in JSON, up to where its time and values go. Raises ValueError."""
    if len(series) > MAX_LABEL_BYTES:
        raise ValueError("the labels are too long")
    return orjson.dumps(series_fields(series))[:-1] + b","


def unreadable(part: Any) -> bytes:
    """A line that is sure to be rejected, for a part of a message that gives no samples."""
    return b"[no metrics can be read in] " + orjson.dumps(shallow(part))


def is_telegraf(record: Any) -> bool:
    """Whether it is a sample in Telegraf's JSON, which keeps its own names for its fields."""
    return (
        isinstance(record, dict)
        and isinstance(record.get("fields"), dict)
        and record.keys() - {"tags"} == _TELEGRAF_KEYS
        and isinstance(record["name"], str)
        and isinstance(record.get("tags", {}), dict)
    )


def with_telegraf_series(record: dict[str, Any]) -> dict[str, Any]:
    if is_telegraf(record):
        record[SERIES] = series_text({NAME: record["name"]}, record.get("tags", {}))
    return record


def telegraf_series(names: pl.Series, tags: pl.Series) -> pl.Series:
    """From each record's name, and its tags as JSON."""
    return each_distinct(tags.fill_null("{}") + "\n" + names, _telegraf_series)


@remembered
def _telegraf_series(tags_and_name: str) -> str | None:
    text, _, name = tags_and_name.partition("\n")
    try:
        tags = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return series_text({NAME: name}, tags) if isinstance(tags, dict) else None


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name = f"exported_{name}"
    return name


def _token(name: str) -> str:
    return name if re.fullmatch(_BARE, name) else _quoted(name)


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()


def _unquoted(token: str) -> str:
    try:
        return str(orjson.loads(token)) if token.startswith('"') else token
    except orjson.JSONDecodeError:  # Any record may have a field called @series.
        return token
