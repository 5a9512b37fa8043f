"""Joining the k-means states of workers that saw different events."""

from collections.abc import Sequence
from pathlib import Path

from stream_cluster.decode import Survey
from stream_cluster.engine.folder import StateFolder, read_state
from stream_cluster.engine.settings import model_settings
from stream_cluster.engine.standing import Standing
from stream_cluster.errors import UsageError
from stream_cluster.kmeans import OnlineKMeans


def merge_states(paths: Sequence[Path], into: Path) -> Standing:
    """Write a state that holds all their events, key by key, and is tied to no input."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("a state is named twice, so its events would count twice")
    folder = StateFolder(into)
    with folder.locked():
        if folder.newest.exists() or folder.previous.exists():
            raise UsageError(f"{into} already holds a state: name a new folder for --into")
        merged = _load(paths[0])
        for path in paths[1:]:
            try:
                _absorb(merged, _load(path))
            except ValueError as error:
                raise UsageError(f"cannot merge {path} with {paths[0]}: {error}") from None
        folder.write(merged.to_state())
    return merged


def _load(path: Path) -> Standing:
    standing = Standing.from_state(read_state(path))
    if not isinstance(standing.lanes.model, OnlineKMeans):
        raise UsageError(f"{path} holds a DBSCAN model, and only k-means models can be merged")
    return Standing(standing.lanes, standing.survey, standing.tally)


def _absorb(merged: Standing, other: Standing) -> None:
    if merged.lanes.keyed != other.lanes.keyed:
        raise ValueError("only one of them has keys")
    if _scaling(merged.survey) != _scaling(other.survey):
        raise ValueError("they are scaled differently (workers share a scale by --start-from)")
    ours, theirs = merged.lanes.model, other.lanes.model
    if ours.feature_names and theirs.feature_names and ours.feature_names != theirs.feature_names:
        raise ValueError(
            f"its features are {', '.join(map(str, theirs.feature_names))}, "
            f"not {', '.join(map(str, ours.feature_names))}"
        )
    for name in ("metric", "half_life"):
        if model_settings(ours)[name] != model_settings(theirs)[name]:
            raise ValueError(f"they differ in {name}")

    for key, lane in other.lanes.by_key.items():
        kept = merged.lanes.by_key.setdefault(key, lane)
        if kept is not lane:
            assert isinstance(kept.model, OnlineKMeans) and isinstance(lane.model, OnlineKMeans)
            kept.model.merge(lane.model)
            kept.extra_events += lane.extra_events
            kept.extra_anomalies += lane.extra_anomalies
    merged.survey = merged.survey or other.survey
    merged.tally.add(other.tally)


def _scaling(survey: Survey | None) -> tuple[tuple[float, ...], ...]:
    return (survey.offsets, survey.spreads) if survey else ((), ())
