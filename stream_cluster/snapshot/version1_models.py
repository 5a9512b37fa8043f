"""Bringing one model of format version 1 up to date."""

import math
from typing import Any

import numpy as np

_THRESHOLD_NAMES = {
    "stormy_blocks": "burst_blocks",
    "fresh_starts": "restarts",
    "ticks": "sampled",
    "peak_ticks": "peak_numbers",
    "first_tick": "history_start",
}
_NEW_IN_SCHEDULE = {
    "has_changed": False,
    "newborn": -1,
    "stray_gap": math.inf,
    "stray_share": 0.0,
}


def upgrade_model(model: dict[str, Any]) -> dict[str, Any]:
    """From what release 0.2.0's `to_state` gave to what today's `from_state` takes."""
    model = model | {"threshold": _renamed(model["threshold"], _THRESHOLD_NAMES)}
    if model["kind"] == "kmeans" and model["learnt"]:
        learnt = _renamed(model["learnt"], {"normal": "baseline"})
        micros = _renamed(learnt["micro_clusters"], {"ripening_hits": "pending_hits"})
        latest = {"latest": micros["mean"][:0], "latest_count": 0}
        unprotected = np.zeros(len(learnt["clusters"]["id"]), np.int64)
        model["learnt"] = learnt | latest | {"micro_clusters": micros}
        model["learnt"]["clusters"] = learnt["clusters"] | {"protected_until": unprotected}
        model["learnt"]["schedule"] = _NEW_IN_SCHEDULE | learnt["schedule"]
    return model


def _renamed(fields: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}
