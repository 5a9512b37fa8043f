"""One model for each key, kept in Spark's checkpoint."""

from functools import partial
from itertools import starmap
from typing import Literal

from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.streaming.state import GroupStateTimeout

from stream_cluster import snapshot
from stream_cluster.common.spans import SpanLike
from stream_cluster.engine.settings import span_of
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.spark.columns import (
    FeatureColumns,
    Names,
    Selection,
    as_names,
    microseconds,
    type_of,
)
from stream_cluster.spark.key_judge import VERDICT, KeyJudge
from stream_cluster.spark.packing import pack_by_key, unpack

_PARCEL = {"layout": types.BinaryType(), "rows": types.BinaryType()}


def judge_by_key(
    events: DataFrame,
    model: Model,
    *,
    key: Names,
    order_by: str,
    features: Names,
    time: str | None = None,
    keep: Names = (),
    scale: Literal["auto", "none", "standard", "robust"] = "auto",
    incomplete: Literal["fill", "reject"] | None = None,
    forget_keys_after: SpanLike | None = None,
) -> DataFrame:
    """A streaming DataFrame with one verdict for each row of `events`, for append mode.

    Parameters
    ----------
    model
        Each key starts from a copy of it, with whatever it has learnt.
    key
        The column, or columns, whose values each get a model.
    order_by
        Numbers or timestamps that put a key's rows in order within each micro-batch.
    features
        Columns, or terms such as `log(bytes)`, as for `Engine`. Dots reach into structs.
    time
        Timestamps or epoch seconds, for whatever is a duration, for rates and for a `Detector`.
    keep
        More columns to copy into the verdicts, after `key`, `order_by` and `time`.
    scale, incomplete
        As for `Engine`, but only a `Detector` takes a row that lacks a feature unless asked to.
    forget_keys_after
        A duration. A key that has been silent so long, by `time` or else by the clock, is dropped.

    Returns
    -------
    The copied columns, then `cluster`, `score` (null in warm-up), `anomaly`, `late` (an earlier
    micro-batch held a row that should have followed this one) and `rejected` (null, or why the
    row has no verdict).
    """
    if not events.isStreaming:
        raise UsageError("judge_by_key needs a streaming DataFrame, from spark.readStream")
    span = span_of(forget_keys_after)
    if span and not span.timed:
        raise UsageError(
            "partitions share no count of events: give forget_keys_after as a duration"
        )
    options = {"scale": scale, "incomplete": incomplete, "forget_keys_after": forget_keys_after}
    names = dict.fromkeys([*as_names(key), order_by, *as_names(time or ()), *as_names(keep)])
    _check_distinct(output_names := [*events.select(*names).columns, *VERDICT])

    # A checkpoint holds the names and types of the keys and of the state, so they must stay.
    selection, (order, order_type) = Selection(events), _order(events, order_by)
    keys = [selection.add(functions.col(name), f"key{i}") for i, name in enumerate(as_names(key))]
    inputs = FeatureColumns.of(model, features, time, **options).found_in(selection)
    trained = inputs.trained_state(model)
    judge = KeyJudge(
        model=model.clone(),
        trained=snapshot.dumps(trained.snapshot()) if trained else None,
        schema=None if trained else inputs.schema_by_types(),
        inputs=inputs,
        order_by=order_by,
        order=selection.add(order),
        copied=[selection.add(functions.col(name)) for name in names],
    )
    rows, clock = selection.rows(), inputs.aliases[time] if span and time else None
    parcels = rows.mapInArrow(
        partial(pack_by_key, keys=keys, time=clock),
        _struct(rows.select(*keys), **_PARCEL, seconds=types.DoubleType()),
    )
    timeout = GroupStateTimeout.ProcessingTimeTimeout if span else GroupStateTimeout.NoTimeout
    if clock:
        parcels = parcels.withColumn("seconds", functions.timestamp_seconds("seconds"))
        parcels = parcels.withWatermark("seconds", "0 seconds")
        timeout = GroupStateTimeout.EventTimeTimeout
    judged = parcels.groupBy(*keys).applyInPandasWithState(
        judge.micro_batch,
        outputStructType=_struct(rows.select(), **_PARCEL),
        stateStructType=f"snapshot binary, last {order_type}",
        outputMode="append",
        timeoutConf=timeout,
    )
    verdicts = judged.mapInArrow(unpack, _struct(rows.select(*judge.copied), **VERDICT))
    return verdicts.toDF(*output_names)


def _struct(first: DataFrame, **more: types.DataType) -> types.StructType:
    return types.StructType([*first.schema, *starmap(types.StructField, more.items())])


def _order(events: DataFrame, name: str) -> tuple[Column, str]:
    """The column as longs or doubles, and which of the two."""
    kind = type_of(events, name)
    if (micros := microseconds(events, name)) is not None:
        return micros, "long"
    is_whole_decimal = isinstance(kind, types.DecimalType) and kind.scale == 0
    if isinstance(kind, types.IntegralType):
        return functions.col(name), "long"
    if is_whole_decimal:
        return functions.col(name).cast("long"), "long"
    if isinstance(kind, types.NumericType):
        return functions.nanvl(functions.col(name).cast("double"), functions.lit(None)), "double"
    raise UsageError(f"order_by must be numbers or timestamps, and {name} is {kind.simpleString()}")


def _check_distinct(names: list[str]) -> None:
    folded = [name.lower() for name in names]  # as Spark compares them
    for name in folded:
        if folded.count(name) > 1:
            raise UsageError(f"the verdicts would have two columns called {name}: rename yours")
