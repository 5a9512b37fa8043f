"""DBSCAN and its id rules, worked out from scratch after every step: slow, and plainly right."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

EARTH_RADIUS_KM = 6371.0088


def distances(A, B, metric):
    if metric != "haversine":
        return cdist(A, B, {"manhattan": "cityblock"}.get(metric, metric))
    a, b = np.radians(A)[:, None], np.radians(B)[None]
    halves = np.sin((a - b) / 2) ** 2
    chord = halves[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * halves[..., 1]
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(chord))


class NaiveDBSCAN:
    def __init__(self, eps, min_samples, metric="euclidean"):
        self.eps, self.min_samples, self.metric = eps, min_samples, metric
        self.rows = {}  # by id, in id order
        self.cluster_of = {}  # of the core points
        self.next_label = 0

    def insert(self, id_, row):
        self.rows[id_] = row
        return self._recluster(id_)

    def delete(self, id_, event):
        del self.rows[id_]
        return self._recluster(event)

    def move(self, old, id_, row):
        """A deletion and an insertion, and then the ids that their net effect calls for."""
        before, first_new = self.cluster_of, self.next_label
        near = self._distances([self.rows[old]], list(self.rows.values()))[0] <= self.eps
        around = [other for other in np.array(list(self.rows))[near].tolist() if other != old]
        self.delete(old, id_)
        between = self.cluster_of
        self.insert(id_, row)
        after = self.cluster_of
        ended = set(before.values()) - set(after.values())

        members = {(before[core], core) for core in between}
        for core, label in before.items():
            if label not in between.values():
                members |= {(label, one) for one in ([core] if core != old else around or [id_])}
        now = dict(zip(self.rows, self.predict(list(self.rows.values())).tolist(), strict=True))

        self.next_label, final, changes = first_new, {}, {}
        for label in sorted({one for one in after.values() if one >= first_new}):
            inside = [(former, point) for former, point in members if now[point] == label]
            if heirs := ended & {former for former, _ in inside}:
                final[label] = min(heirs)
                ended.remove(min(heirs))
                continue
            final[label], self.next_label = self.next_label, self.next_label + 1
            if origins := [former for former, point in inside if point in after]:
                changes.setdefault((min(origins), "split"), []).append(final[label])
            else:
                changes[final[label], "born"] = []
        self.cluster_of = {core: final.get(label, label) for core, label in after.items()}
        for label in sorted(ended):
            cores = [point for former, point in members if former == label and point in after]
            if cores:
                absorber = min(self.cluster_of[core] for core in cores)
                changes.setdefault((absorber, "merged"), []).append(label)
            else:
                changes[label, "died"] = []
        return [(kind, one, tuple(others), id_) for (one, kind), others in sorted(changes.items())]

    def predict(self, X):
        """The cluster of the nearest core point within eps, the oldest on a tie."""
        cores = sorted(self.cluster_of)
        if not cores or not len(X):
            return np.full(len(X), -1)
        apart = self._distances(X, [self.rows[core] for core in cores])
        labels = np.array([self.cluster_of[core] for core in cores])[apart.argmin(1)]
        return np.where(apart.min(1) <= self.eps, labels, -1)

    def k_distance(self, x):
        apart = np.sort(self._distances([x], list(self.rows.values()))[0])
        return apart[: max(self.min_samples - 1, 1)][-1]

    def _distances(self, A, B):
        return distances(np.array(A), np.array(B), self.metric).round(11)

    def _components(self):
        if not self.rows:
            return []
        X = list(self.rows.values())
        near = self._distances(X, X) <= self.eps
        is_core = near.sum(1) >= self.min_samples
        count, component = connected_components(near[is_core][:, is_core], directed=False)
        cores = np.array(list(self.rows))[is_core]
        return sorted((cores[component == c].tolist() for c in range(count)), key=min)

    def _recluster(self, event):
        before, components = self.cluster_of, self._components()
        # A claim is a set of points that are core both before and after, in one old and one new
        # cluster. The largest claim, then the oldest, carries the id across.
        claims = {}
        for index, component in enumerate(components):
            for core in component:
                if core in before:
                    claims.setdefault((before[core], index), []).append(core)
        labels, merged, split = {}, {}, {}
        for old, index in sorted(claims, key=lambda key: (-len(claims[key]), min(claims[key]))):
            if index in labels:
                merged.setdefault(labels[index], []).append(old)
            elif old in labels.values():
                split[index] = old
            else:
                labels[index] = old
        changes, parts = [], {}
        for index in range(len(components)):
            if index not in labels:
                labels[index] = self.next_label
                self.next_label += 1
                if index in split:
                    parts.setdefault(split[index], []).append(labels[index])
                else:
                    changes.append(("born", labels[index], (), event))
        changes += [("merged", kept, tuple(sorted(gone)), event) for kept, gone in merged.items()]
        changes += [("split", old, tuple(new), event) for old, new in parts.items()]
        dead = set(before.values()) - {old for old, _ in claims}
        changes += [("died", old, (), event) for old in dead]
        self.cluster_of = {core: labels[i] for i, cores in enumerate(components) for core in cores}
        return sorted(changes, key=lambda change: change[1])
