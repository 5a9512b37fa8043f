"""One model for each key, kept in Spark's checkpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from stream_cluster import snapshot
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.loading import from_state
from stream_cluster.spark.inputs import (
    Inputs,
    Names,
    as_names,
    check_unchanged,
    microseconds,
    type_of,
)

_VERDICT = {
    "cluster": "long",
    "score": "double",
    "anomaly": "boolean",
    "late": "boolean",
    "rejected": "string",
}
# Copied columns cross Python as JSON, since pandas would round large ids and shift timestamps.
_JSON_OPTIONS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "timeZone": "UTC",
}


def judge_by_key(
    events: DataFrame,
    model: Model,
    *,
    key: Names,
    order_by: str,
    features: Names,
    time: str | None = None,
    keep: Names = (),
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
        The columns to cluster. Dots reach into structs.
    time
        Timestamps or epoch seconds, for a window or half-life that is a duration.
    keep
        More columns to copy into the verdicts, after `key`, `order_by` and `time`.

    Returns
    -------
    The copied columns, then `cluster`, `score` (null in warm-up), `anomaly`, `late` (an earlier
    micro-batch held a row that should have followed this one) and `rejected` (null, or why the
    row has no verdict).
    """
    if not events.isStreaming:
        raise UsageError("judge_by_key needs a streaming DataFrame, from spark.readStream")
    inputs, keys = Inputs.of(model, features, time), as_names(key)
    names = dict.fromkeys([*keys, order_by, *as_names(time or ()), *as_names(keep)])
    copied = events.select(*names).schema
    _check_distinct([*copied.names, *_VERDICT])

    groups = {f"key{i}": functions.col(name) for i, name in enumerate(keys)}
    order, order_type = _order(events, order_by)
    judge = _Judge(inputs.first_state(model), inputs, order_by)
    verdicts = (
        events.select(
            *(column.alias(name) for name, column in groups.items()),
            *inputs.columns(events),
            # With a null among them, pandas would turn whole numbers into floats.
            functions.coalesce(order, functions.lit(0)).alias("order"),
            order.isNull().alias("unordered"),
            functions.to_json(functions.struct(*names), _JSON_OPTIONS).alias("copied"),
        )
        .groupBy(*groups)
        .applyInPandasWithState(
            judge.micro_batch,
            outputStructType=", ".join(map(" ".join, {"copied": "string", **_VERDICT}.items())),
            stateStructType=f"snapshot binary, last {order_type}",
            outputMode="append",
            timeoutConf=GroupStateTimeout.NoTimeout,
        )
    )
    unpacked = functions.from_json("copied", copied, _JSON_OPTIONS)
    return verdicts.withColumn("copied", unpacked).select("copied.*", *_VERDICT)


@dataclass(frozen=True)
class _Judge:
    """What the executors run."""

    first_state: snapshot.State
    inputs: Inputs
    order_by: str

    def micro_batch(
        self, key: Any, parts: Iterable[pd.DataFrame], state: GroupState
    ) -> Iterator[pd.DataFrame]:
        batch = _in_order(pd.concat(parts, ignore_index=True))
        model, last = self._restore(state)
        unordered = batch["unordered"].to_numpy()
        batch.loc[unordered, "x0"] = np.nan  # so that the model refuses them
        rows = self.inputs.rows(batch, model)
        reasons = rows.reasons | dict.fromkeys(
            np.flatnonzero(unordered).tolist(), f"{self.order_by} is missing"
        )
        verdicts = model.update(rows.X, times=rows.times)

        order = batch["order"].to_numpy()[rows.accepted]
        late = np.zeros(len(order), np.bool_) if last is None else order < last
        if len(order) and not late[-1]:
            last = order[-1].item()
        state.update((snapshot.dumps({"model": model.to_state()}), last))

        judged = pd.DataFrame(
            {
                "cluster": pd.array(verdicts.labels, "Int64"),
                "score": verdicts.scores,
                "anomaly": pd.array(verdicts.anomalies, "boolean"),
                "late": pd.array(late, "boolean"),
            },
            index=batch.index[rows.accepted],
        )
        rejected = pd.Series(reasons, dtype="string")
        yield batch[["copied"]].join(judged).assign(rejected=rejected)

    def _restore(self, state: GroupState) -> tuple[Model, float | None]:
        if not state.exists:
            # Through the format, so that no two keys can share an array.
            return from_state(snapshot.loads(snapshot.dumps(self.first_state))), None
        stored, last = state.get
        saved = snapshot.loads(stored)["model"]
        check_unchanged(saved, self.first_state, "the checkpoint")
        model = from_state(saved)
        model.alert_rate = self.first_state["settings"]["alert_rate"]
        return model, last


def _in_order(batch: pd.DataFrame) -> pd.DataFrame:
    """A shuffle delivers rows in any order, so ties are settled by their other values."""
    others = [name for name in batch.columns if name != "order" and not name.startswith("key")]
    by = ["order"] if batch["order"].is_unique else ["order", *others]
    return batch.sort_values(by, ignore_index=True)


def _order(events: DataFrame, name: str) -> tuple[Column, str]:
    """The column as longs or doubles, and which of the two."""
    kind = type_of(events, name)
    if (micros := microseconds(events, name)) is not None:
        return micros, "long"
    is_whole_decimal = isinstance(kind, types.DecimalType) and kind.scale == 0
    if isinstance(kind, types.IntegralType) or is_whole_decimal:
        return functions.col(name).cast("long"), "long"
    if isinstance(kind, types.NumericType):
        return functions.nanvl(functions.col(name).cast("double"), functions.lit(None)), "double"
    raise UsageError(f"order_by must be numbers or timestamps, and {name} is {kind.simpleString()}")


def _check_distinct(names: list[str]) -> None:
    folded = [name.lower() for name in names]  # as Spark compares them
    for name in folded:
        if folded.count(name) > 1:
            raise UsageError(f"the verdicts would have two columns called {name}: rename yours")
