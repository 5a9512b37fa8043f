"""Joining the k-means states of workers that saw different events."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stream_cluster.engine.folder import StateFolder, read_state
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.reconciling import model_settings
from stream_cluster.engine.reports import latest
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.features.scaling import Scaling
from stream_cluster.models.protocols import Mergeable
from stream_cluster.snapshot import State


def merge_states(
    paths: Sequence[Path],
    into: Path,
    join_stages: Callable[[Sequence[RunState]], dict[str, State]] = lambda states: {},
) -> RunState:
    """Write a state that holds all their events, key by key, and is tied to no input.

    `join_stages` gives the state of any stage that should outlive the merge.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("a state is named twice, so its events would count twice")
    folder = StateFolder(into)
    with folder.locked():
        if folder.newest.exists() or folder.previous.exists():
            raise UsageError(f"{into} already holds a state: name a new folder for --into")
        merged, *others = map(_load, paths)
        merged.stages = join_stages([merged, *others])
        for path, other in zip(paths[1:], others, strict=True):
            try:
                _absorb(merged, other)
            except ValueError as error:
                raise UsageError(f"cannot merge {path} with {paths[0]}: {error}") from None
        folder.write(merged.snapshot())
    return merged


def _load(path: Path) -> RunState:
    state = read_state(path)
    if not isinstance(state.models.fitter.template, Mergeable):
        raise UsageError(f"{path} does not hold k-means, and only k-means models can be merged")
    for own in state.models.by_key.values():
        own.settle()
        own.totals = None
    return RunState(state.schema, state.models, state.tally, state.examples, stages=state.stages)


def _absorb(merged: RunState, other: RunState) -> None:
    ours, theirs = merged.models, other.models
    if ours.keyed != theirs.keyed:
        raise ValueError("only one of them has keys")
    names, their_names = ours.fitter.layout.names, theirs.fitter.layout.names
    is_named = all(side.model.feature_names for side in (ours, theirs))
    if (is_named and set(names) != set(their_names)) or merged.schema.every != other.schema.every:
        terms = [", ".join(side.schema.terms) for side in (other, merged)]
        if terms[0] == terms[1]:
            raise ValueError("their categories or buckets differ (--start-from shares them)")
        raise ValueError(f"its features are {terms[0]}, not {terms[1]}")
    for name in ("metric", "half_life"):
        if model_settings(ours.model)[name] != model_settings(theirs.model)[name]:
            raise ValueError(f"they differ in {name}")

    order = [their_names.index(name) for name in names] if is_named else slice(None)
    for key, own in theirs.by_key.items():
        if key not in ours.by_key:  # It keeps its scale, with the features in our order.
            fit = own.fit._replace(scaling=Scaling.from_array(own.fit.scaling.to_array()[:, order]))
            ours.by_key[key] = KeyModel.blank(ours.fitter, fit)
        kept = ours.by_key[key]
        model: Any = kept.model  # It is `Mergeable`.
        model.merge(own.model)
        kept.events, kept.anomalies = kept.events + own.events, kept.anomalies + own.anomalies
        kept.time = latest(kept.time, own.time)
    merged.tally.add(other.tally)
