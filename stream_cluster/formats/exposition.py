"""Prometheus's text exposition and OpenMetrics: `name{label="value"} 1.5 1700000000000`."""

import math
import re
from collections.abc import Collection
from typing import Any

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.log_records import QUOTED
from stream_cluster.formats.sample_lines import SampleLines, in_seconds, mostly, uncommented
from stream_cluster.formats.samples import (
    BUCKET,
    COUNTER,
    CREATED,
    NAME,
    TYPE,
    each_distinct,
    labels_of,
    remembered,
    series_text,
)

_SPACE = "[ \t]"
_NAME = "[A-Za-z_:][A-Za-z0-9_:]*"
_TEXT = f'"{QUOTED}"'
_ITEM = f"(?:(?:{_NAME}|{_TEXT}){_SPACE}*={_SPACE}*)?{_TEXT}"  # Without a label, it is the name.
_LABELS = rf"\{{{_SPACE}*(?:{_ITEM}{_SPACE}*,{_SPACE}*)*(?:{_ITEM}{_SPACE}*)?\}}"
_DECIMAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_VALUE = f"(?:{_DECIMAL}|(?i:nan|[+-]?inf(?:inity)?))"
_HEAD = f"(?:(?:{_NAME}{_SPACE}*)?{_LABELS}|{_NAME}{_SPACE})"
_TAIL = f"{_SPACE}*{_VALUE}(?:{_SPACE}+{_DECIMAL})?(?:{_SPACE}+#.*)?"  # An exemplar may end it.
_METADATA = f"^# (?:TYPE (?:{_NAME}|{_TEXT}) [a-z]+$|HELP (?:[a-z_:][A-Za-z0-9_:]*|{_TEXT}) )"
_ITEMS = re.compile(rf'(?:({_NAME}|{_TEXT}){_SPACE}*={_SPACE}*)?"({QUOTED})"')
_COUNTERS = {  # how their names end, in each type of family
    "counter": ("", "_total"),
    "histogram": ("_sum", "_count"),
    "summary": ("_sum", "_count"),
}
_EARLIEST_CREATION = 1e9


class _Samples(SampleLines):
    misfit = 'not a sample as Prometheus writes them, such as name{label="a"} 1.5'
    head, tail = _HEAD, _TAIL

    @staticmethod
    @remembered
    def _series(head: str) -> str | None:
        name, _, rest = head.partition("{")
        pairs = [(NAME, name.strip())] if name else []
        for label, value in _ITEMS.findall(rest):
            pairs.append((_unescaped(label[1:-1]) if '"' in label else label or NAME, value))
        labels = {label: _unescaped(value) for label, value in pairs}
        return series_text(labels) if labels.get(NAME) and len(labels) == len(pairs) else None

    def _fields(
        self, series: pl.Series, tails: pl.Series, wanted: Collection[str]
    ) -> dict[str, pl.Series]:
        words = tails.str.replace_all("\t[ \t]*| [ \t]+", " ").str.splitn(" ", 3)
        value, stamp, _ = words.struct.unnest()
        values = value.cast(pl.Float64, strict=False)
        fields = {"time": in_seconds(stamp, 1e3), "value": values}
        if TYPE in wanted:
            above = [] if self.headings is None else self.headings.tolist()
            declared = pl.Series(above or [None], dtype=pl.Binary).cast(pl.String)
            types = each_distinct(series + "\n" + declared.fill_null(""), _type)
            # A count of things that were created may have such a name too.
            is_count = (types == CREATED) & (values < _EARLIEST_CREATION)
            fields[TYPE] = types.set(is_count.fill_null(False), None)
        return fields

    def _records(self, series: pl.Series, tails: pl.Series) -> list[dict[str, Any]]:
        records = pl.DataFrame(self._fields(series, tails, [TYPE])).to_dicts()
        for record in records:
            for name in ("time", TYPE):
                if record[name] is None:
                    del record[name]
            if (value := record["value"]) is not None and not math.isfinite(value):
                record["value"] = None if math.isnan(value) else str(value)
        return records


@remembered
def _type(series_and_declaration: str) -> str | None:
    """A name alone does not show a counter, since many gauges end in _total or _count."""
    series, _, declaration = series_and_declaration.partition("\n")
    name = labels_of(series)[NAME]
    if name.endswith("_bucket") and "le" in labels_of(series):
        return BUCKET
    if name.endswith("_created"):
        return CREATED
    family, _, kind = declaration.removeprefix("# TYPE ").rstrip().rpartition(" ")
    family = _unescaped(family.strip('"'))
    return COUNTER if any(name == family + end for end in _COUNTERS.get(kind, ())) else None


def _unescaped(text: str) -> str:
    return re.sub(r'\\([\\"n])', lambda found: found[1].replace("n", "\n"), text)


def _fits(head: Head) -> bool:
    """A word and a number may as well be a table's row, so it takes more than that."""
    if head.text.head(1).str.contains(_METADATA).any():
        return True
    lines = uncommented(head)
    if not mostly(lines, _HEAD + _TAIL):
        return False
    is_declared = head.text.str.contains(f"{_METADATA}|^# EOF$").any()
    is_headless = mostly(lines.head(1), _HEAD + _TAIL)
    telling = rf"\{{|^[a-z][a-z0-9]*[_:][a-z][^ ]* +{_VALUE}$|^[^ ]+ +[^ ]+ +1[0-9]{{12}}$"
    return is_declared or (is_headless and lines.str.contains(telling).any())


FORMAT = TextFormat(_fits, lambda reading: _Samples(), lambda blocks, *_: _Samples().read(blocks))
