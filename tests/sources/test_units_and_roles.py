"""Numbers with units, and numbers that measure nothing."""

import json
import logging
import random

import pytest
from reading import saved
from running import run


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["40.5%", "12 %"], [40.5, 12]),
        (["900 ms", "1.2 s", "5\u00b5s", "2 mins", "1h2m3s"], [0.9, 1.2, 5e-6, 120, 3723]),
        (["512 B", "1.5 KiB", "2MB", "3 GiB", "128Mi"], [512, 1536, 2e6, 3 * 2**30, 2**27]),
        (["1,5 ms", "1.234,5 ms"], [0.0015, 1.2345]),
        (["980 req/s", "1.2 K req/s", "3 Mil"], [980, 1200, 3e6]),
        (["$1,250.50", "-$3.25", "21.5 \u00b0C"], [1250.5, -3.25, 21.5]),
    ],
)
def test_units_are_brought_to_one_base(tmp_path, cells, values):
    path = saved(tmp_path, "n\tv\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells)))
    found = [run(path, features="v", where=f"n={n}").centre[0] for n in range(len(cells))]
    assert found == pytest.approx(values)


@pytest.mark.parametrize("cell", ["192.168.100.216", "1.2.3", "12A", "5m", "3 apples", "5 ms ms"])
def test_these_are_no_numbers(tmp_path, cell):
    result = run(saved(tmp_path, f"v,w\n1.5,1\n2.5,1\n{cell},1\n"), features="v")
    assert [one["position"] for one in result.rejects] == [2]


def test_only_measurements_are_features(tmp_path, caplog):
    rng = random.Random(0)
    fields = {
        "began": ("a timestamp", lambda n: 1_767_000_000_000 + 100 * n - rng.randrange(900)),
        "peer": ("an address", lambda n: f"192.168.100.{rng.randrange(100, 250)}"),
        "peer6": ("an address", lambda n: f"2001:db8::{rng.randrange(4):x}"),
        "srcPort": ("a port", lambda n: rng.randrange(65_536)),
        "accountNumber": ("an id", lambda n: rng.randrange(10**7)),
        "processId": ("an id", lambda n: rng.randrange(4)),
        "ref": ("an id", lambda n: rng.randrange(2**62, 2**63)),
        "padded": ("an id", lambda n: f"{rng.randrange(10**8):09}"),
        "appVersion": ("a version", lambda n: rng.choice(["1.08", "1.10"])),
        "answer": ("a code", lambda n: rng.choice([200, 200, 200, 404])),
        "table": ("a series number", lambda n: n // 50),
        "year": ("part of a date", lambda n: 2024),
        "month": ("part of a date", lambda n: rng.randint(1, 12)),
        "heap_bytes": (None, lambda n: 1_700_000_000 + 1000 * n),
        "ms": (None, lambda n: rng.randrange(400)),
    }
    rows = ({name: make(n) for name, (_, make) in fields.items()} for n in range(300))
    with caplog.at_level(logging.INFO):
        run(saved(tmp_path, "\n".join(map(json.dumps, rows))))
    assert "Features: heap_bytes, ms\n" in caplog.text
    assert [
        name for name, (why, _) in fields.items() if why and f"{name} ({why})" not in caplog.text
    ] == []


def test_rejects_of_one_cause_get_one_line(tmp_path, caplog):
    lines = ['{"type": "declaration"}'] * 20 + ['{"v": 1}', '{"v": 2}'] * 2000 + ["oops"]
    run(saved(tmp_path, "\n".join(lines)), features="v")
    warnings = [
        record.getMessage()[:34] for record in caplog.records if record.levelname == "WARNING"
    ]
    assert warnings == ["Rejected record 0: v is missing: {", "Rejected record 4020: not valid JS"]
