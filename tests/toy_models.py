"""Two whole models that the package knows nothing of."""

import math

import numpy as np

from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.results import Change, ClusterReport


class Records(Model):
    """Flags an event that is over `factor` times as large as any before it."""

    kind = "records"
    warm_up = 20

    def __init__(self, factor=2.0):
        super().__init__()
        self.factor = factor

    def _allocate(self, dimensions):
        self._largest = np.zeros(dimensions)

    def _learn(self, rows, times):
        largest = np.maximum.accumulate(np.vstack([self._largest, abs(rows)]))
        before, self._largest = largest[:-1], largest[-1]
        scores = (abs(rows) / (before + 1e-9)).max(axis=1)
        scores[: max(self.warm_up - self.events, 0)] = math.nan
        return self._counted(self._verdicts(scores, self.factor, expected=before))

    def _judge(self, rows):
        return self._verdicts((abs(rows) / (self._largest + 1e-9)).max(axis=1), self.factor)

    def _export(self):
        return {"largest": self._largest.copy()}

    def _import(self, learnt):
        self._largest[:] = learnt["largest"]


class Powers(Clusterer):
    """A cluster for each power of ten of the first feature. A late new one is flagged."""

    kind = "powers"
    warm_up = 20

    def _allocate(self, dimensions):
        self._sizes = {}  # by power, in the order of their ids

    def _learn(self, rows, times):
        labels, scores, changes = [], np.zeros(len(rows)), []
        for row, power in enumerate(_powers(rows)):
            if power not in self._sizes:
                changes.append(Change("born", len(self._sizes), (), self.next_id + row))
                scores[row] = 1
            self._sizes[power] = self._sizes.get(power, 0) + 1
            labels.append(list(self._sizes).index(power))
        scores[: max(self.warm_up - self.events, 0)] = math.nan
        return self._counted(self._verdicts(scores, 0.5, labels=np.array(labels), changes=changes))

    def _judge(self, rows):
        ids = {power: id_ for id_, power in enumerate(self._sizes)}
        labels = np.array([ids.get(power, -1) for power in _powers(rows)], np.int64)
        return self._verdicts(np.where(labels < 0, 1.0, 0.0), 0.5, labels=labels)

    def _clusters(self, descriptions):
        sizes = enumerate(self._sizes.items())
        return [ClusterReport(id_, size, description=f"about 1e{at}") for id_, (at, size) in sizes]

    def _export(self):
        return {"sizes": list(self._sizes.items())}

    def _import(self, learnt):
        self._sizes = dict(learnt["sizes"])


def _powers(rows):
    return np.log10(abs(rows[:, 0]) + 1).astype(int).tolist()
