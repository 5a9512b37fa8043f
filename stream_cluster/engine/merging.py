"""Joining the k-means states of workers that saw different events."""

from collections.abc import Sequence
from pathlib import Path

from stream_cluster.engine.folder import StateFolder, read_state
from stream_cluster.engine.lane import Lane
from stream_cluster.engine.settings import model_settings
from stream_cluster.engine.standing import Standing
from stream_cluster.errors import UsageError
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.schema import Survey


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
    ours, theirs = merged.lanes.model, other.lanes.model
    names, their_names = ours.feature_names, theirs.feature_names
    reordered = bool(names and their_names and names != their_names)
    their_scaling = _scaling(other.survey)
    if names and their_names:
        if set(names) != set(their_names):
            raise ValueError(
                f"its features are {', '.join(map(str, their_names))}, "
                f"not {', '.join(map(str, names))}"
            )
        if their_scaling:
            by_name = dict(zip(their_names, their_scaling, strict=True))
            their_scaling = [by_name[name] for name in names]
    if _scaling(merged.survey) != their_scaling:
        raise ValueError("they are scaled differently (workers share a scale by --start-from)")
    for name in ("metric", "half_life"):
        if model_settings(ours)[name] != model_settings(theirs)[name]:
            raise ValueError(f"they differ in {name}")

    for key, lane in other.lanes.by_key.items():
        if reordered and key not in merged.lanes.by_key:
            # All keys share one order of features, and merging into a blank model gives it ours.
            blank = ours.clone()
            blank.feature_names = names
            merged.lanes.by_key[key] = Lane(blank)
        kept = merged.lanes.by_key.setdefault(key, lane)
        if kept is not lane:
            assert isinstance(kept.model, OnlineKMeans) and isinstance(lane.model, OnlineKMeans)
            kept.model.merge(lane.model)
            kept.extra_events += lane.extra_events
            kept.extra_anomalies += lane.extra_anomalies
    if not reordered:
        merged.survey = merged.survey or other.survey
    merged.tally.add(other.tally)


def _scaling(survey: Survey | None) -> list[tuple[float, float]]:
    """Each feature's offset and spread. Empty if unscaled."""
    return list(zip(survey.offsets, survey.spreads, strict=True)) if survey else []
