"""Bringing what release 0.3.0 wrote, in format version 2, up to date.

What version 1 holds comes here too, after its own upgrade.
"""

from typing import Any

import numpy as np

from stream_cluster.snapshot.version2_alerts import upgrade_alerts
from stream_cluster.snapshot.version2_detector import upgrade_detector
from stream_cluster.snapshot.version2_logs import inherited_logs
from stream_cluster.snapshot.version2_time import upgrade_times

Tree = dict[str, Any]


def upgrade(state: Tree) -> Tree:
    """The tree is freshly read, so it is changed in place."""
    if "model" in state:  # a saved model
        if preprocessing := state.get("preprocessing"):
            schema = upgrade_schema(preprocessing["schema"])
            preprocessing["logs"] = inherited_logs(schema, {None: state["model"]})
        upgrade_model(state["model"])
        return state
    upgrade_schema(state["schema"])
    for name in ("source", "first_position") if state["resume_point"] else ():
        _upgrade_position(state["resume_point"][name])
    models, stages = state["models"], state["stages"]
    by_key = zip(models["keys"], models["models"], strict=True)
    models["logs"] = inherited_logs(state["schema"], {key: own["model"] for key, own in by_key})
    for model in (models["template"], *(own["model"] for own in models["models"])):
        upgrade_model(model)
    _upgrade_warm_up(models, stages)
    models["own_features"] = []
    _upgrade_examples(state)
    if models["template"]["kind"] == "detector":
        for own in models["models"]:
            own["announced"] = None  # Its clusters are gone, and no deaths are due.
    upgrade_times(stages)
    upgrade_alerts(state)
    if schema := stages.get("recorder", {}).get("schema"):
        upgrade_schema(schema)
    return state


def _upgrade_position(position: Tree | None) -> None:
    if position and "topic" in position:  # Its model learnt Connect's types in their encodings.
        position["connect_types"] = False
    elif position and "taken" in position:
        # In a file, a stack trace was part of the record above it. Sorted input was all read so.
        records = 2**62 if "sorted_by" in position else position["taken"]
        position["earlier"] = [position["dialect"] == ["", ""], records]
        for link in ("first", "older", "newer"):
            _upgrade_position(position.get(link))


def upgrade_model(model: Tree) -> None:
    """What a model's `to_state` gave."""
    if model["kind"] == "detector":
        _drop_detector_clusters(model)
    if model["kind"] == "kmeans" and model["learnt"]:
        _upgrade_kmeans(model["learnt"])


def _upgrade_kmeans(learnt: Tree) -> None:
    """No crowd has gathered yet, and the next choice of k tells segments from groups."""
    micros, size = learnt["micro_clusters"], len(learnt["micro_clusters"]["weight"])
    micros["crowd"], micros["hit_at"] = np.zeros(size), np.zeros(size, np.int64)
    micros["isolation"] = np.zeros(size)
    with np.errstate(over="ignore"):  # A site out of float32's range is never used.
        micros["site"] = micros["mean"].astype(np.float32)
    learnt["schedule"] |= {"is_segmented": False, "block_weight": 0.0}


def _drop_detector_clusters(model: Tree) -> None:
    """Of the threshold that it had in common with the clusterers, it only used the counts."""
    model["counts"] = {name: model["threshold"][name] for name in ("events", "flagged")}
    del model["threshold"], model["errors"], model["next_id"]
    if model["learnt"]:
        del model["learnt"]["clusters"], model["learnt"]["categorical"]
        upgrade_detector(model["learnt"], model["counts"]["events"])


def _upgrade_warm_up(models: Tree, stages: Tree) -> None:
    """A key with a model kept its first events in columns, and now has a young key's rows."""
    models.setdefault("young", {"keys": [], "ends": np.empty(0, np.int64), "events": np.empty(0)})
    for own in models["models"]:
        own |= {"announced": own.get("announced"), "warm_up": None, "totals": None}
        if kept := own.pop("kept"):
            readings, times, corrections, entities, deletes = kept
            unknown = np.full(len(readings), np.nan)
            columns = [unknown if one is None else one for one in (times, corrections, None)]
            deletes = [False] * len(readings) if deletes is None else deletes.tolist()
            own["warm_up"] = {
                "rows": np.column_stack([readings, *columns]),
                "entities": list(zip(entities or (), deletes, strict=False)),
            }
    if provisional := stages.get("provisional"):
        provisional["bytes"] = sum(map(len, provisional["lines"]))


def _upgrade_examples(state: Tree) -> None:
    examples = state["examples"]
    if examples and examples["readings"] is not None:
        examples["table"]["entity"] = [None] * len(examples["readings"])
        state["examples"] = {"texts": examples, "profiled": None}
    else:
        state["examples"] = None


def upgrade_schema(schema: Tree) -> Tree:
    """Recordings hold schemas too. One that is up to date stays as it is."""
    for feature in schema["features"]:
        feature.setdefault("kind", "number")  # the only one that 0.2.0 had
    if schema.pop("raw", False):
        schema["encoding"] = "codes"
    return schema
