"""Changing `--keep` between two runs of one state. It shapes the lines, but no model."""

from dataclasses import replace
from itertools import takewhile

from stream_cluster.schema import Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.request import Request
from stream_cluster.schema.sample import SAMPLE_RECORDS, Sample
from stream_cluster.sources import Source


def with_kept_fields(schema: Schema, request: Request, source: Source) -> Schema:
    """The next records show how new fields are spelled and typed. Without any, each decides."""
    waiting = list(takewhile(len, source.peek(SAMPLE_RECORDS))) if source.rewindable else []
    keep = tuple(request.fields.keep)
    found = replace(schema, keep=keep, unquoted=(), untyped=keep)
    if waiting:
        found = Inference(replace(request, inherited=schema), Sample(waiting)).schema
    new = set(found.keep) - set(schema.copied)
    return replace(
        schema,
        keep=found.keep,
        unquoted=_updated(schema.unquoted, found.unquoted, new),
        untyped=_updated(schema.untyped, found.untyped, new),
    )


def _updated(before: tuple[str, ...], found: tuple[str, ...], new: set[str]) -> tuple[str, ...]:
    return (*(name for name in before if name not in new), *(name for name in found if name in new))
