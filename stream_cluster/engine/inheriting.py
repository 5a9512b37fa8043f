"""What a run takes over from the schema of a model that has learnt, and what it may not change."""

from dataclasses import replace

from stream_cluster.engine.settings import refuse_changes, span_of
from stream_cluster.schema import Schema
from stream_cluster.schema.features import are_positional
from stream_cluster.schema.inference import name_parts
from stream_cluster.schema.request import Request


def inheriting(request: Request, schema: Schema, origin: object, *, is_timed: bool) -> Request:
    """`is_timed` says that the model's window or half-life is a duration."""
    fields = request.fields
    spellings = [schema.terms, [feature.field for feature in schema.features]]
    is_same = set(name_parts(fields.features)) in [set(name_parts(one)) for one in spellings]
    if fields.features and not is_same and not are_positional(schema.features):
        asked, stored = list(fields.features), list(schema.terms)
        refuse_changes({"features": asked}, {"features": stored}, {}, origin)
    refuse_changes({"scale": fields.scale}, {"scale": schema.scale}, {"scale": "auto"}, origin)
    if every := span_of(fields.every):
        refuse_changes({"every": every.length}, {"every": schema.every}, {}, origin)

    needs_time = is_timed or schema.is_derived or request.needs.finds_time
    fields = replace(
        fields,
        time=fields.time or (needs_time and ",".join(schema.time)) or None,
        every=f"{schema.every:f}s" if schema.every else None,
        key=fields.key or schema.key,
        missing=fields.missing or schema.missing,
    )
    takes_gaps = request.needs.takes_gaps and schema.incomplete == "fill"
    needs = replace(request.needs, takes_gaps=takes_gaps)
    return replace(request, fields=fields, needs=needs, inherited=schema)
