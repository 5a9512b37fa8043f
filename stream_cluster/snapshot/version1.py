"""Bringing a snapshot of format version 1 up to date."""

from typing import Any

from stream_cluster.snapshot.version1_models import upgrade_model


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    if "template" in state:
        lanes = [lane | {"model": upgrade_model(lane["model"])} for lane in state["lanes"]]
        return state | {"template": upgrade_model(state["template"]), "lanes": lanes}
    return state | {"model": upgrade_model(state["model"])}
