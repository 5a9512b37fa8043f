import json

import numpy as np
import pytest


@pytest.fixture
def records():
    """Three blobs and three keys, a second apart, with some wild values and some bad ones."""
    random = np.random.default_rng(0)
    points = random.normal(size=(2400, 2)) + 12 * random.integers(0, 3, (2400, 1))
    points[2000::90, 1] += 60
    rows = [
        {"t": 1_700_000_000 + i, "host": "abc"[i % 3], "x": x, "y": y}
        for i, (x, y) in enumerate(points.round(4).tolist())
    ]
    for row in rows[99::200]:
        row["x"] = "broken"
    return rows


@pytest.fixture
def write_log(tmp_path):
    def write(rows, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write
