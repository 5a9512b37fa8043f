"""The features of each key, for a model that can change its columns.

A key has a feature from the first event in which it has a value for it. So what it costs follows
its own fields, and its verdicts depend neither on other keys nor on where batches end.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress, groupby, pairwise
from operator import itemgetter
from weakref import WeakValueDictionary

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.fitting import Fitter
from stream_cluster.engine.inputs import Inputs
from stream_cluster.features.new_fields import MOST_NAMES
from stream_cluster.models.validation import read_only
from stream_cluster.schema import Events, Feature, Key, name_list
from stream_cluster.schema.events import Groups

log = logging.getLogger("stream_cluster")

MOST_OTHERS = 512  # of one key, beside the schema's features


class OwnFeatures:
    """Keys that have the same features share a `Fitter`. `usual` is that of the whole schema."""

    def __init__(self, usual: Fitter) -> None:
        self.usual = usual
        self._features = dict(zip(usual.layout.labels, usual.schema.features, strict=True))
        self._fitters = WeakValueDictionary({frozenset(self._features): usual})
        self._room = min(MOST_OTHERS, MOST_NAMES - usual.layout.width)
        self._has_warned = False

    def fitter(self, labels: Iterable[str]) -> Fitter:
        """The schema's features keep their order, and the others follow by name."""
        own = frozenset(labels)
        if (fitter := self._fitters.get(own)) is None:
            schema = self.usual.schema
            features = [feature for label, feature in self._features.items() if label in own]
            features += map(self._other, sorted(own - self._features.keys()))
            fitter = Fitter(self.usual.template, replace(schema, features=tuple(features)))
            self._fitters[own] = fitter
        return fitter

    def carried_over(self, before: Fitter) -> Fitter:
        """With those features of a key under another schema that this one has too."""
        schema = self.usual.schema
        labels = {feature.term: label for label, feature in self._features.items()}
        for one in before.schema.features:
            is_plain = replace(one, marker=None) == schema.other_feature(one.field)
            if is_plain and not schema.is_unwatched(one.field):
                labels.setdefault(one.term, one.name)
        return self.fitter(labels[term] for term in before.schema.terms if term in labels)

    def split(self, events: Events, held: list[Fitter], *, frozen: bool) -> dict[Fitter, Groups]:
        """The events by the features that their keys have then. Fewer features come first.

        `held` has what each key of `events.groups` had before.
        """
        groups = events.groups
        now, grown = list(held), dict[tuple[Fitter, tuple[str, ...]], Fitter]()
        # A run is the events of one key from a place in `groups.order` on.
        places, fitters = groups.bounds[:-1], list(held)
        for place, owner, labels in () if frozen else self._gains(events, held):
            if (step := (now[owner], labels)) not in grown:
                grown[step] = self._with(*step, groups.keys[owner])
            if grown[step] is not now[owner]:
                now[owner] = grown[step]
                places.append(place)
                fitters.append(now[owner])
        by_width = sorted(dict.fromkeys(fitters), key=lambda fitter: fitter.layout.width)
        rank_of = {fitter: rank for rank, fitter in enumerate(by_width)}
        runs = np.argsort(places, kind="stable")
        ranks = np.array(list(map(rank_of.get, fitters)))[runs]
        ranks = ranks.repeat(np.diff(np.array(places)[runs], append=len(events)))
        order = np.argsort(ranks, kind="stable")
        owners = np.arange(len(held)).repeat(np.diff(groups.bounds))
        parts = np.split(order, np.cumsum(np.bincount(ranks))[:-1])
        return {
            fitter: _part_of(groups, part, owners[part])
            for fitter, part in zip(by_width, parts, strict=False)
            if len(part)
        }

    def steps(self, last: Fitter, inputs: Inputs) -> list[tuple[Fitter, Inputs]]:
        """A key's first events, given in the columns of `last`, by the features that it had."""
        starts, steps = [span.start for span in last.layout.spans], []
        has = np.logical_or.accumulate(~np.isnan(inputs.readings[:, starts]))
        changes = np.flatnonzero(np.diff(has.sum(axis=1), prepend=-1)).tolist()
        for start, stop in pairwise([*changes, len(has)]):
            fitter, part = (
                self.fitter(compress(last.layout.labels, has[start])),
                inputs.part(start, stop),
            )
            readings = part.readings.take(np.array(fitter.columns_from(last), np.int64), axis=1)
            steps.append((fitter, part._replace(readings=read_only(readings))))
        return steps

    def _gains(
        self, events: Events, held: list[Fitter]
    ) -> Iterator[tuple[int, int, tuple[str, ...]]]:
        """The events that bring their keys features, by place in `groups.order` and key's index."""
        groups, layout, others = events.groups, self.usual.layout, events.others
        labels = [*layout.labels, *(others.names if others else ())]
        has_value = ~np.isnan(events.readings[:, [span.start for span in layout.spans]])
        rows, features = np.nonzero(has_value)
        if others:
            more, fields, _ = others.cells()
            rows, features = np.append(rows, more), np.append(features, fields + len(layout.labels))

        index_of = {label: index for index, label in enumerate(labels)}
        kind_of = {fitter: kind for kind, fitter in enumerate(dict.fromkeys(held))}
        is_held = np.zeros((len(kind_of), len(labels)), np.bool_)
        for fitter, kind in kind_of.items():
            is_held[kind, [index_of[one] for one in fitter.layout.labels if one in index_of]] = True
        owners = groups.owners()[rows]
        is_new = ~is_held[np.array([kind_of[fitter] for fitter in held])[owners], features]
        rows, features, owners = rows[is_new], features[is_new], owners[is_new]

        firsts = np.unique(owners * len(labels) + features, return_index=True)[1]
        place_of = np.empty(len(events), np.int64)
        place_of[groups.order] = np.arange(len(events))
        gains = np.column_stack([place_of[rows], owners, features])[firsts]
        gains = gains[np.argsort(gains[:, 0], kind="stable")].tolist()
        for (place, owner), own in groupby(gains, itemgetter(0, 1)):
            yield place, owner, tuple(labels[feature] for _, _, feature in own)

    def _with(self, before: Fitter, labels: tuple[str, ...], key: Key) -> Fitter:
        held = set(before.layout.labels)
        others = sorted(set(labels) - self._features.keys())
        passed = others[max(self._room - len(held - self._features.keys()), 0) :]
        if passed and not self._has_warned:
            self._has_warned = True
            whose = "" if key is None else f" for the key {name_list([key])}"
            log.warning(
                "%s",
                f"Not watched{whose}: {name_list(passed[:1])}, and any other field that comes "
                f"after {self._room} new ones. --ignore leaves room for others.",
            )
        return self.fitter(held.union(labels).difference(passed))

    def _other(self, label: str) -> Feature:
        schema = self.usual.schema
        return schema.other_feature(label.removeprefix("mean(")[:-1] if schema.every else label)


def _part_of(groups: Groups, places: Ints, owners: Ints) -> Groups:
    """The events at these rising places of its order, which are of these keys."""
    owners, starts = np.unique(owners, return_index=True)
    keys = [groups.keys[owner] for owner in owners.tolist()]
    return Groups(keys, groups.order[places], [*starts.tolist(), len(places)])
