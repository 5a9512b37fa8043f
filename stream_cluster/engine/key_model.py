"""The model of one key, or of a whole stream, with what a run keeps beside it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.engine.fitting import Fit, Fitter
from stream_cluster.engine.inputs import Inputs
from stream_cluster.engine.outcome import Outcome, no_verdicts
from stream_cluster.engine.warm_up import WarmUp
from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.protocols import ChangesColumns, StoresPoints
from stream_cluster.models.results import Change, Report, Verdicts
from stream_cluster.models.totals import Sizes, totals_of
from stream_cluster.options.running import EVERY_ENTITY
from stream_cluster.snapshot import State

_FEWEST_ENTITIES_TO_PRUNE = 1024


@dataclass(eq=False, slots=True)
class KeyModel:
    """Until its fit is final it keeps its events, and learns them again when the fit changes."""

    fitter: Fitter
    fit: Fit
    model: Model
    events: int = 0  # the verdicts handed out, whether or not the model learnt their events
    anomalies: int = 0
    time: float | None = None  # its latest
    point_of: dict[str, int] = field(default_factory=dict)  # entity -> id of its latest point
    warm_up: WarmUp | None = None
    announced: list[int] | None = None  # the clusters from before its events were learnt again
    totals: Sizes | None = None  # of the labels that the second pass of `--two-pass` gives
    _prune_at: int = _FEWEST_ENTITIES_TO_PRUNE

    @classmethod
    def blank(cls, fitter: Fitter, fit: Fit) -> Self:
        return cls(fitter, fit, fitter.model(fit))

    def vectors(self, readings: Matrix) -> Matrix:
        return self.fitter.vectors(readings, self.fit.scaling)

    def learn(self, inputs: Inputs) -> Iterator[Outcome]:
        fitter, news, done = self.fitter, self._news(), 0
        if not self.fit.is_final:
            if self.warm_up is None:
                self.warm_up = WarmUp(fitter.layout.width)
            warm_up, known, last = self.warm_up, len(self.warm_up), fitter.fit_counts[-1]
            warm_up.add(inputs.part(0, last - known))
            for count in fitter.fits_due(known, inputs.readings):
                # The event that completes a count is judged under the new fit.
                yield from _after(news, self._learn(inputs.part(done, count - 1 - known)))
                done = count - 1 - known
                warm_up.erase_deleted(count - 1)
                seen = warm_up.first(count)
                fit = fitter.fit(seen)._replace(
                    is_final=count == last or fitter.has_seen_enough(seen)
                )
                news += self._refit(fit, seen.part(0, count - 1))
                if fit.is_final:
                    break
            warm_up.erase_deleted(len(warm_up))
        yield from _after(news, self._learn(inputs.part(done, None) if done else inputs))

    def use(self, fitter: Fitter) -> None:
        """One for the same features."""
        self.fitter = fitter
        fitter.attach(self.model, self.fit.scaling)

    def change_features(self, fitter: Fitter) -> None:
        """Those that it keeps carry on with what they have learnt."""
        self.fit = fitter.first_fit()
        if self.model.next_id and fitter.layout.width:
            model, self.model.feature_names = cast(ChangesColumns, self.model), fitter.layout.names
            model._rearrange(fitter.columns_from(self.fitter), fitter.categorical)
        else:
            self.model._become(fitter.model(self.fit))
        self.use(fitter)

    def announced_clusters(self) -> list[int]:
        """Those that are alive according to the changes given out so far."""
        return sorted(_cluster_ids(self.model)) if self.announced is None else self.announced

    def settle(self) -> None:
        """No more events will be learnt, so fit to all that there are."""
        if self.warm_up:
            seen = self.warm_up.first(len(self.warm_up))
            self._refit(self.fitter.fit(seen)._replace(is_final=True), seen)
        self.model._conclude()

    def begin_second_pass(self) -> None:
        """Each event is counted once: by its verdict, and not again for having been learnt."""
        self.settle()
        self.events = self.anomalies = 0
        # An entity's stored point is its last event, so there the model's own figures are right.
        model = self.model
        if isinstance(model, Clusterer) and model.next_id and not self.fitter.schema.entity:
            self.totals = totals_of(model)

    def judge(self, inputs: Inputs) -> Iterator[Outcome]:
        for part in _stretches(inputs):
            if part.deletes is not None and part.deletes[0]:
                yield Outcome(no_verdicts(len(part.readings)))
            else:
                vectors = self.vectors(part.readings)
                verdicts = self.model._judge_vectors(vectors)
                if self.totals:
                    self.totals.add(verdicts.labels, vectors, part.readings)
                yield Outcome(self._explained(verdicts, vectors))

    def report(self, counts: dict[str, Any], *, descriptions: bool) -> Report:
        model = self.model
        own = model._report(descriptions) if isinstance(model, Clusterer) else model.report()
        if self.totals:
            own = self.totals.applied_to(own, descriptions=descriptions)
        return replace(own, events=self.events, anomalies=self.anomalies, **counts)

    def snapshot(self) -> State:
        self._prune_entities()
        return {
            "model": self.model.to_state(),
            "fit": [self.fit.scaling.to_array(), *self.fit[1:]],
            "counts": [self.events, self.anomalies],
            "time": self.time,
            "entities": list(self.point_of),
            "points": list(self.point_of.values()),
            "warm_up": self.warm_up.snapshot() if self.warm_up else None,
            "announced": self.announced,
            "totals": self.totals and self.totals.snapshot(),
        }

    @classmethod
    def restored(cls, saved: State, fitter: Fitter, revive: Callable[[State], Model]) -> Self:
        events, anomalies = saved["counts"]
        point_of = dict(zip(saved["entities"], saved["points"], strict=True))
        warm_up = saved["warm_up"] and WarmUp.restored(saved["warm_up"])
        model, fit = revive(saved["model"]), Fit.from_json(saved["fit"])
        totals = saved["totals"] and totals_of(cast(Clusterer, model), saved["totals"])
        time, announced = saved["time"], saved["announced"]
        return cls(
            fitter, fit, model, events, anomalies, time, point_of, warm_up, announced, totals
        )

    def _refit(self, fit: Fit, past: Inputs) -> list[Change]:
        """Returns the deaths and births, if the `past` events have to be learnt again."""
        fitter, before, self.fit = self.fitter, self.fit, fit
        if fit.is_final:
            self.warm_up = None
        was_filled = fitter.has_gaps and np.isnan(past.readings).any()
        is_same = fit.settings == before.settings and fit.scaling.has_units_of(before.scaling)
        if is_same and not was_filled:
            fitter.attach(self.model, fit.scaling)
            return []
        self.announced = self.announced_clusters()
        self.model._become(fitter.model(fit))
        self.point_of = {}
        for _ in self._learn(past):
            pass
        return self._news()

    def _news(self) -> list[Change]:
        """The deaths and births that lead from the announced clusters to the present ones."""
        if self.announced is None:
            return []
        old, new, event = set(self.announced), _cluster_ids(self.model), self.model.next_id
        self.announced = None
        deaths = [Change("died", cluster, (), event) for cluster in sorted(old - new)]
        births = [Change("born", cluster, (), event) for cluster in sorted(new - old)]
        return deaths + cast(Clusterer, self.model)._with_descriptions(births) if births else deaths

    def _learn(self, inputs: Inputs) -> Iterator[Outcome]:
        model = self.model
        if not self.fitter.layout.width:  # The key has had no value yet.
            yield Outcome(no_verdicts(len(inputs.readings)))
            return
        for part in _stretches(inputs):
            if part.corrections is not None and not np.isnan(part.corrections[0]):
                model._redate(float(part.corrections[0]))
            if part.deletes is not None and part.deletes[0]:
                yield self._remove(cast(np.ndarray, part.entities))
                continue
            vectors = self.vectors(part.readings)
            first, late = model.next_id, model.late
            columns = {} if part.texts is None else {"texts": part.texts}
            if part.entities is not None:
                columns["replaces"] = self._move(part.entities)
            verdicts = model._learn_vectors(vectors, part.times, **columns)
            if len(self.point_of) > self._prune_at:
                self._prune_entities()
            causes = [change.event - first for change in verdicts.changes]
            yield Outcome(self._explained(verdicts, vectors), causes, model.late - late)

    def _explained(self, verdicts: Verdicts, vectors: np.ndarray) -> Verdicts:
        """With what was expected in the user's units, and the gaps to it in the model's."""
        if whys := verdicts.explanations:
            readings = self.fit.scaling.to_readings(np.array([why.expected for why in whys]))
            verdicts.explanations = [
                why._replace(
                    expected=own, gaps=vector - why.expected if why.gaps is None else why.gaps
                )
                for why, own, vector in zip(
                    whys, readings, vectors[verdicts.anomalies], strict=True
                )
            ]
        return verdicts

    # Entities, for a model that `StoresPoints`

    @property
    def _store(self) -> StoresPoints:
        return cast(StoresPoints, self.model)

    def _move(self, entities: np.ndarray) -> Ints:
        """Give the coming events' ids to these entities, and return the ids that they had."""
        replaced = []
        for point, entity in enumerate(entities.tolist(), self.model.next_id):
            replaced.append(self.point_of.get(entity, -1))
            self.point_of[entity] = point
        return np.array(replaced, np.int64)

    def _remove(self, entities: np.ndarray) -> Outcome:
        """Delete the points of these entities. Such an event has no cluster and no score."""
        changes: list[Change] = []
        causes: list[int] = []
        for index, entity in enumerate(entities.tolist()):
            gone = list(self.point_of) if entity == EVERY_ENTITY else [entity]
            points = np.array([self.point_of.pop(one) for one in gone if one in self.point_of])
            if len(points) and len(stored := points[self._store.stored(points)]):
                changes += self._store.delete(stored)
                causes += [index] * (len(changes) - len(causes))
        return Outcome(replace(no_verdicts(len(entities)), changes=changes), causes)

    def _prune_entities(self) -> None:
        """Forget the entities whose points have left the window."""
        if self.point_of:
            stored = self._store.stored(np.fromiter(self.point_of.values(), np.int64))
            pairs = zip(self.point_of.items(), stored.tolist(), strict=True)
            self.point_of = {entity: point for (entity, point), kept in pairs if kept}
            self._prune_at = max(_FEWEST_ENTITIES_TO_PRUNE, 2 * len(self.point_of))


def _stretches(inputs: Inputs) -> Sequence[Inputs]:
    """Cut before each correction of a time, and wherever delete events begin or end."""
    count = len(inputs.readings)
    if not count or (inputs.deletes is None and inputs.corrections is None):
        return [inputs] if count else []
    cuts = {0, count}
    if inputs.deletes is not None:
        cuts.update((np.flatnonzero(np.diff(inputs.deletes)) + 1).tolist())
    if inputs.corrections is not None:
        cuts.update(np.flatnonzero(~np.isnan(inputs.corrections)).tolist())
    return [inputs.part(start, stop) for start, stop in pairwise(sorted(cuts))]


def _after(news: list[Change], outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
    """The outcomes, of which the first takes the changes out of `news`."""
    for outcome in outcomes:
        if news:
            outcome.verdicts.changes = [*news, *outcome.verdicts.changes]
            outcome.causes = [*[0] * len(news), *outcome.causes]
            news.clear()
        yield outcome


def _cluster_ids(model: Model) -> set[int]:
    return set(model._cluster_ids()) if model.next_id and isinstance(model, Clusterer) else set()
