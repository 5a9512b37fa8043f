"""Nothing of a deleted entity is left in the next snapshot."""

import json
import re
import zipfile

import numpy as np
import pytest

from stream_cluster import Engine, IncrementalDBSCAN
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state

SECRETS = [b"Erin", b"private", b"71.4142", np.float64(71.4142).tobytes()]


def records(count):
    points = np.random.default_rng(0).normal(size=(count, 2)) * [1, 100]
    rows = [
        {"user": f"u{n % 90}", "status": "ok", "x": x, "y": y, "note": "a usual day", "plan": "a"}
        for n, (x, y) in enumerate(points.tolist())
    ]
    own = {"user": "Erin", "x": 71.4142, "note": "a private matter", "plan": "private"}
    for index in (count // 4, count - 60, count - 40):
        rows[index] |= own
    rows[-20] = {"user": "Erin", "status": "erase"}
    return rows


def engine(state, **options):
    fields = {"features": "x,y", "describe": "note", "profile": "plan", "keep": "note"}
    entities = {"entity": "user", "delete_when": "status=erase"}
    return Engine(IncrementalDBSCAN("auto"), state=state, **fields, **entities, **options)


def stored(state):
    with zipfile.ZipFile(state / "snapshot.zip") as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("count", [300, 1500])
@pytest.mark.parametrize("kind", [list, iter])
def test_a_deleted_entity_leaves_no_trace(count, kind, tmp_path):
    engine(tmp_path / "before").run(kind(records(count)[:-20]))
    assert all(secret in stored(tmp_path / "before") for secret in SECRETS[:2])
    engine(tmp_path / "after").run(kind(records(count)))
    assert [secret for secret in SECRETS if secret in stored(tmp_path / "after")] == []


def test_what_is_learnt_again_after_an_erasure_does_not_depend_on_batches(tmp_path):
    rows = records(300) + records(400)
    small, large = (
        engine(tmp_path / str(size), batch_size=size).run(iter(rows)) for size in (7, 1000)
    )
    assert small == large
    assert small.noise + sum(cluster.size for cluster in small.clusters) == 90


def test_the_scatter_marks_a_flagged_entity_that_is_still_there(tmp_path):
    rows = records(1500)
    engine(tmp_path).run([*rows, rows[0] | {"x": 500.0}])
    page = render_report(read_state(tmp_path), "entities", records=True)
    view = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["views"][0]
    points = next(part for part in view.values() if isinstance(part, dict) and "entities" in part)
    assert points["entities"][-1] == "u0" and points["flags"][-1] and not all(points["flags"])
