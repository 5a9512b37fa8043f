"""How a run finds its feet: from its own snapshot, from another model, or from nothing."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_cluster.engine.auto_eps import choose_eps
from stream_cluster.engine.lanes import Lanes
from stream_cluster.engine.settings import (
    check_survey,
    fixed_settings,
    model_settings,
    refuse_changes,
    replay_warning,
    runs_on_time,
)
from stream_cluster.engine.standing import Bookmark, Standing
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.options import Fields, Options
from stream_cluster.schema import Survey, survey
from stream_cluster.sources import Source

log = logging.getLogger("stream_cluster")


@dataclass(frozen=True)
class Start:
    model: Model
    defaults: Model  # a setting of `model` that equals this one's was not asked for
    options: Options
    source: Source
    stopped: Callable[[], bool]

    def resume(self, saved: Standing) -> Standing:
        """Carry on where the same command left off."""
        bookmark, chosen = saved.bookmark, saved.survey
        assert bookmark is not None and chosen is not None
        resolved = model_settings(saved.lanes.model) | {"features": list(chosen.features)}
        asked = fixed_settings(self.model, self.options)
        refuse_changes(
            asked, bookmark.asked, resolved, f"the state in {self.options.running.state}"
        )
        check_survey(saved.lanes.model, self.options, chosen)
        self.source.seek(bookmark.source)
        self.source.commit(bookmark.source)  # the last run may have died before it could
        if self.source.rewindable:
            log.info(f"Resuming after {saved.tally.records:,} records.")
        else:
            log.warning(
                f"The model carries on after {saved.tally.events:,} events. This input cannot be "
                "rewound: nothing in it is skipped, and events that came after the last snapshot "
                "are not in the model."
            )
        bookmark.alert_rate = self._take_over(saved.lanes, bookmark.alert_rate)
        return saved

    def begin(self, earlier: Standing | None, origin: object) -> Standing | None:
        """Survey the source, with the models of `earlier` if given. None if it has no record."""
        asked = fixed_settings(self.model, self.options)
        model = earlier.lanes.model if earlier else self.model
        if earlier:
            unasked = model_settings(self.defaults)
            del unasked["model"]
            refuse_changes(model_settings(self.model), model_settings(model), unasked, origin)
        elif self.options.running.freeze and not model.report().clusters:
            raise UsageError("--freeze needs a model that has learnt: name one with --start-from")

        chosen = self._survey(model, (earlier and earlier.survey) or _survey_of(model), origin)
        if chosen is None:
            return None
        check_survey(model, self.options, chosen)
        if model.settings().get("eps") == "auto":
            _fit_features(model, chosen)
            chosen = replace(chosen, eps=chosen.eps or choose_eps(model, self.source, chosen))
            model = model.clone({"eps": chosen.eps})
        _fit_features(model, chosen)

        keyed = chosen.key is not None
        lanes = earlier.lanes if earlier and earlier.lanes.model is model else None
        if lanes is None or (lanes.keyed != keyed and not model.next_id and not lanes.keyed):
            lanes = Lanes(model, keyed=keyed)
        if lanes.keyed != keyed or (keyed and model.next_id):
            raise UsageError("--key needs a model for each key, and this one has learnt without it")
        lanes.forget_keys_after(None)  # silences are measured on the new input
        alert_rate = self._take_over(lanes, self.defaults.alert_rate)
        recording = next(self.source.peek(1)).recording
        if recording and (warning := replay_warning(recording.model, lanes.model)):
            log.warning("%s", warning)
        position = self.source.position()
        first = position if self.options.running.two_pass else None
        return Standing(lanes, chosen, bookmark=Bookmark(asked, alert_rate, position, first))

    def _survey(self, model: Model, inherited: Survey | None, origin: object) -> Survey | None:
        fields, entities = self.options.fields, self.options.entities
        timed = runs_on_time(model, self.options)
        if inherited:
            fields = _inherited_fields(fields, inherited, timed, origin)
        return survey(
            self.source,
            fields,
            entity=entities.entity,
            delete_when=entities.delete_when,
            in_order=timed,
            inherit=inherited,
            stopped=self.stopped,
        )

    def _take_over(self, lanes: Lanes, rate_before: float) -> float:
        """Put the caller's model object in charge. Returns the alert rate that they asked for."""
        option = self.options.running.alert_rate
        rate = self.model.alert_rate if option is None else option
        lanes.adopt(self.model)
        if option is not None or rate != rate_before:
            lanes.set_alert_rate(rate)
        return rate


def _survey_of(model: Model) -> Survey | None:
    """The features of a model that learnt without an engine."""
    if not model.feature_names:
        return None
    lengths: dict[str, int | None] = {}
    for name in map(str, model.feature_names):
        field, index = re.sub(r"\[\d+\]$", "", name), name.endswith("]")
        if index and name == f"{field}[{lengths.get(field, 0)}]":
            lengths[field] = (lengths.get(field) or 0) + 1
        else:
            lengths[name] = None
    return Survey(features=tuple(lengths), lengths=tuple(lengths.values()))


def _inherited_fields(fields: Fields, inherited: Survey, timed: bool, origin: object) -> Fields:
    """Fill in what the model depends on, and refuse features or a scale other than its own."""
    if fields.features and not inherited.has_features(fields.features):
        asked, stored = list(fields.features), list(inherited.features)
        refuse_changes({"features": asked}, {"features": stored}, {}, origin)
    refuse_changes({"scale": fields.scale}, {"scale": inherited.scale}, {"scale": "none"}, origin)
    filled: dict[str, Any] = {
        "key": fields.key or inherited.key,
        "missing": fields.missing or inherited.missing,
    }
    if timed and not fields.time:
        filled["time"] = ",".join(inherited.time) or None
    return replace(fields, **filled)


def _fit_features(model: Model, chosen: Survey) -> None:
    """Name a new model's features, and refuse a set of them that it cannot take."""
    if chosen.entity and not isinstance(model, IncrementalDBSCAN):
        raise UsageError("this recording has entities, which only DBSCAN can replay")
    names = chosen.feature_names
    try:
        if not model.next_id:
            model.feature_names = names
        model.bad_rows(np.ones((1, len(names))))
    except ValueError as error:
        raise UsageError(f"cannot use the features {', '.join(chosen.features)}: {error}") from None
