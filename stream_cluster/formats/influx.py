"""InfluxDB's line protocol: `name,tag=a field=1.5,other=2i 1700000000000000000`."""

import re
from collections.abc import Collection
from typing import Any

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.log_records import QUOTED
from stream_cluster.formats.names import match_names
from stream_cluster.formats.records import absent_texts, number_table
from stream_cluster.formats.sample_lines import SampleLines, in_seconds, mostly, uncommented
from stream_cluster.formats.samples import NAME, SERIES, remembered, series_text

_NAME = r"(?:[^ ,\\]|\\.)+"
_KEY = r"(?:[^ ,=\\]|\\.)+"
_NUMBER = r"(?:-?[0-9]+i|[0-9]+u|-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
_TRUE, _FALSE = ["t", "T", "true", "True", "TRUE"], ["f", "F", "false", "False", "FALSE"]
_FIELD = f'{_KEY}=(?:{_NUMBER}|"{QUOTED}"|{"|".join(_TRUE + _FALSE)})'
_TAG = f",{_KEY}={_NAME}"
_FIELDS = f" +{_FIELD}(?:,{_FIELD})*"
_STAMP = " +-?[0-9]+"


class _Points(SampleLines):
    misfit = "not a point in InfluxDB's line protocol, such as name,tag=a field=1.5"
    head, tail = f"{_NAME}(?:{_TAG})*", f"{_FIELDS}(?:{_STAMP})?"

    @staticmethod
    @remembered
    def _series(head: str) -> str | None:
        name, *tags = re.findall(_NAME, head)
        pairs = (re.findall(f"({_KEY})=(.*)", tag)[0] for tag in tags)
        labels = {_unescaped(key): _unescaped(value) for key, value in pairs}
        return series_text({NAME: _unescaped(name)}, labels) if len(labels) == len(tags) else None

    def _fields(
        self, series: pl.Series, tails: pl.Series, wanted: Collection[str]
    ) -> dict[str, pl.Series]:
        bodies, times = _without_times(tails)
        fields = {}
        if names := [name for name in wanted if name not in ("time", SERIES)]:
            pairs = _pairs(bodies)
            present = pairs["name"].unique(maintain_order=True).to_list()
            names = [present[at] for at in match_names(names, present).values()]
            for (name,), own in pairs.filter(pl.col("name").is_in(names)).group_by("name"):
                own = own.filter(pl.col("row") != pl.col("row").shift(-1, fill_value=-1))
                fields[str(name)] = absent_texts(len(tails)).scatter(own["row"], _text(own["text"]))
        return fields | {"time": times}

    def _records(self, series: pl.Series, tails: pl.Series) -> list[dict[str, Any]]:
        bodies, times = _without_times(tails)
        records: list[dict[str, Any]] = [{} if time is None else {"time": time} for time in times]
        pairs = _pairs(bodies)
        for (row, name, written), text in zip(pairs.rows(), _text(pairs["text"]), strict=True):
            records[row][name] = _typed(written, text)
        return records

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        series, tails, _ = self._cut()
        bodies, _ = _without_times(tails.set(series.is_null(), None))
        pairs = _pairs(bodies).filter(~pl.col("name").is_in(list(known)))
        text = pl.col("text")
        number = text.str.strip_chars_end("iu").cast(pl.Float64, strict=False)
        switch = pl.when(text.is_in(_TRUE)).then(1.0).when(text.is_in(_FALSE)).then(0.0)
        return number_table(*pairs.select("row", "name", number.fill_null(switch)))


def _without_times(tails: pl.Series) -> tuple[pl.Series, pl.Series]:
    bodies = tails.str.replace(f"{_STAMP}$", "")
    return bodies, in_seconds(tails.str.strip_prefix(bodies).str.strip_chars_start(" "), 1e9)


def _pairs(bodies: pl.Series) -> pl.DataFrame:
    """The row, name and text of each field. InfluxDB refuses one that is called time."""
    is_plain = not bodies.str.contains(r'["\\]').any()
    items = bodies.str.split(",") if is_plain else bodies.str.extract_all(f"{_FIELD}(?:,|$)")
    pairs = items.to_frame("item").with_row_index("row").explode("item").drop_nulls()
    item = pairs["item"] if is_plain else pairs["item"].str.strip_suffix(",")
    names, texts = item.str.splitn("=", 2).struct.unnest()
    if len(escaped := names.str.contains("\\", literal=True).arg_true()):
        own = item.gather(escaped).str.extract_groups(f"^({_KEY})=(.*)").struct.unnest()
        names = names.scatter(escaped, own[:, 0].str.replace_all(r"\\([ ,=\\])", "$1"))
        texts = texts.scatter(escaped, own[:, 1])
    frame = pl.DataFrame({"row": pairs["row"].cast(pl.Int64), "name": names, "text": texts})
    return frame.filter(~pl.col("name").is_in(["time", SERIES]))


def _text(written: pl.Series) -> pl.Series:
    """Values without their quotes, escapes and type marks."""
    text = written.str.strip_chars_end("iu")
    if text.str.contains('^[tTfF"]').any():
        text = text.replace(_TRUE, "true").replace(_FALSE, "false")
        text = text.str.strip_prefix('"').str.strip_suffix('"')
        text = text.str.replace_all(r'\\(["\\])', "$1")
    return text


def _typed(written: str, text: str) -> str | bool | int | float:
    if written[0] == '"':
        return text
    if text in ("true", "false"):
        return text == "true"
    is_whole = written[-1] in "iu" and len(text) <= 20 and -(2**63) <= int(text) < 2**64
    return int(text) if is_whole else float(text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([ ,=\\])", r"\1", text)


def _fits(head: Head) -> bool:
    """A log's `INFO user="ann"` is a valid point too, so it takes a tag, a time or a number."""
    name = rf"[\p{{L}}_](?:{_KEY})?"
    tagged = f"{name}(?:{_TAG})+{_FIELDS}(?:{_STAMP})?"
    bare = f"[a-z][a-z0-9_.]* {_KEY}={_NUMBER}(?:,{_FIELD})*"
    return mostly(uncommented(head), f"{tagged}|{name}{_FIELDS}{_STAMP}|{bare}")


FORMAT = TextFormat(_fits, lambda reading: _Points())
