"""A restart with another `--keep`, or for a detector with other `--features` or `--ignore`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from stream_cluster.engine.reconciling import Settings
from stream_cluster.engine.state import RunState
from stream_cluster.features.buckets import Buckets
from stream_cluster.features.rates import Rates
from stream_cluster.schema import SAMPLE_RECORDS, Sample, Schema, name_list
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.other_numbers import is_within, with_their_objects
from stream_cluster.schema.schema import Request
from stream_cluster.sources import Source

log = logging.getLogger("stream_cluster")


def changed_schema(
    schema: Schema, before: Settings, asked: Settings, infer: Callable[[], Schema | None]
) -> Schema | None:
    """`infer` looks at the records to come. None if that is needed, and there are none."""
    released = [name for name in before["ignore"] if name not in asked["ignore"]]
    features = [one for one in schema.features if not is_within(one.field, asked["ignore"])]
    if asked["features"] == list(schema.terms) and features:
        guessed = tuple(one for one in schema.guessed if one != "features")
        return replace(schema, features=tuple(features), unwatched=None, guessed=guessed)
    is_same_choice = features and asked["features"] == before["features"]
    found = schema if is_same_choice and not released else infer()
    if found is None:
        return None
    if not is_same_choice:
        learnt = {(one.term, one.length): one for one in schema.features}
        features = [learnt.get((one.term, one.length), one) for one in found.features]
        guessed = tuple(sorted({*schema.guessed} - {"features"} | {*found.guessed} & {"features"}))
        return replace(schema, features=tuple(features), unwatched=found.unwatched, guessed=guessed)

    terms = {one.term for one in features}
    features += [
        one for one in found.features if is_within(one.field, released) and one.term not in terms
    ]
    if (unwatched := schema.unwatched) is not None:
        names = {name for name in unwatched if not is_within(name, released)}
        names |= {name for name in found.unwatched or () if is_within(name, released)}
        unwatched = tuple(sorted(names | with_their_objects(asked["ignore"])))
    return replace(schema, features=tuple(features), unwatched=unwatched)


def change_schema(state: RunState, schema: Schema) -> None:
    before, had = state.models.fitter, state.models.terms
    state.schema = schema
    state.models.change_features(schema)
    rates = [[one for one in own.features if one.rate] for own in (before.schema, schema)]
    if rates[0] != rates[1]:  # Each counter then has no rate for one event.
        state.stages.pop(Rates.name, None)
    if saved := state.stages.get(Buckets.name):
        Buckets.change_features(
            saved, before.schema, schema, state.models.fitter.columns_from(before)
        )
    if dropped := sorted({*had} - {*state.models.terms}):
        log.info("No longer watching %s. The rest carries on.", name_list(dropped))
    if added := [term for term in schema.terms if term not in had]:
        log.info("Also watching: %s", name_list(added))
    elif not dropped and {*(schema.unwatched or ())} >= {*(before.schema.unwatched or ())}:
        log.info("Still watching: %s", name_list(had))  # A name may be misspelt.


def change_kept_fields(state: RunState, request: Request, source: Source) -> None:
    """The next records show how new fields are spelled and typed. Without any, each decides."""
    schema, keep = state.schema, tuple(request.fields.keep)
    found = replace(schema, keep=keep, unquoted=(), untyped=keep)
    if source.rewindable and (waiting := list(takewhile(len, source.peek(SAMPLE_RECORDS)))):
        found = Inference(replace(request, inherited=schema), Sample(waiting)).schema
    new = set(found.keep) - set(schema.copied)
    state.schema = replace(
        schema,
        keep=found.keep,
        unquoted=tuple(sorted((set(schema.unquoted) - new) | (set(found.unquoted) & new))),
        untyped=tuple(sorted((set(schema.untyped) - new) | (set(found.untyped) & new))),
    )
    state.models.use_schema(state.schema)
