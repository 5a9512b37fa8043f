"""Bringing one model of format version 1 up to date."""

from typing import Any


def upgrade_model(model: dict[str, Any]) -> dict[str, Any]:
    """From what release 0.2.0's `to_state` gave to what today's `from_state` takes."""
    return model
