"""The time, key, entity and kept fields of events, written as their records had them."""

import orjson
import polars as pl

from stream_cluster.formats.names import leaves
from stream_cluster.schema import Events, Schema
from stream_cluster.schema.inference import JSON_SCALAR


def copied_json(schema: Schema, events: Events) -> pl.DataFrame:
    """Each cell as JSON, so that one column may mix numbers and text."""
    columns = {}
    for text in _copied(schema, events):
        name, text = text.name, text.alias("value")
        if name in schema.unquoted:
            columns[name] = _unquoted_where(_is_json(text), text)
        elif name in schema.untyped and events.bucket_sizes is None:
            columns[name] = _unquoted_where(_was_not_text(name, _is_json(text), events), text)
        else:
            columns[name] = as_json(text)
    return pl.DataFrame(columns)


def copied_plainly(schema: Schema, events: Events) -> pl.DataFrame | None:
    """The same as text and whole numbers, which are quicker to write, if that spells all."""
    columns = []
    for text in _copied(schema, events):
        column = text.cast(pl.Int64, strict=False) if text.name in schema.unquoted else text
        if column is not text and not column.cast(pl.String).equals(text):
            return None
        if text.name in schema.untyped and _is_json(text).sum() > text.null_count():
            return None
        columns.append(column)
    return pl.DataFrame(columns)


def as_json(values: pl.Series) -> pl.Series:
    wrapped = values.to_frame("v").to_struct().struct.json_encode()
    return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").alias(values.name)


def _copied(schema: Schema, events: Events) -> list[pl.Series]:
    """A bucket has no time field of its own."""
    return [events.texts.get_column(name) for name in schema.copied if name in events.texts.columns]


def _unquoted_where(is_bare: pl.Series, text: pl.Series) -> pl.Series:
    bare = text.fill_null("null")
    return bare if is_bare.all() else bare.zip_with(is_bare, as_json(text))


def _is_json(text: pl.Series) -> pl.Series:
    """Whether each cell spells a number, a boolean, an array or an object."""
    is_json = text.str.contains(JSON_SCALAR).fill_null(True)
    if is_json.all():
        return is_json
    nested = text.str.contains(r"^[\[{]").arg_true()
    valid = [row for row, cell in zip(nested, text.gather(nested), strict=True) if _parses(cell)]
    return is_json.scatter(valid, True) if valid else is_json


def _was_not_text(name: str, is_json: pl.Series, events: Events) -> pl.Series:
    """Only the record itself can tell "17" from 17."""
    doubtful = (is_json & events.texts.get_column(name).is_not_null()).arg_true().to_list()
    records = events.records.parsed(events.rows[doubtful].tolist())
    texts = [
        index
        for index, record in zip(doubtful, records, strict=True)
        if isinstance(dict(leaves(record or {})).get(name), str)
    ]
    return is_json.scatter(texts, False) if texts else is_json


def _parses(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return "\n" not in text
