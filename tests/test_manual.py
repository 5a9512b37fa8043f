"""The examples in the README and in docs/ run as they stand, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENDLESS = ("--follow", "--serve", "kafka://")  # These have tests of their own, which stop them.


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page.stem, marks=[pytest.mark.slow] * ("pyspark" in code))
        for page in PAGES
        for code in blocks(page, "python")
    ],
)
def test_python_examples_run(code, tmp_path):
    run([sys.executable, "-c", code], tmp_path)


def test_the_readmes_example_does_what_it_says(tmp_path):
    printed = run([sys.executable, "-c", *blocks(PAGES[0], "python")], tmp_path)
    assert printed.count("3 clusters") == printed.count("anomaly=True") == 2


@pytest.mark.parametrize("page", ["README.md", "docs/jobs.md", "docs/features.md"])
def test_commands_run(page, tmp_path):
    random, start = np.random.default_rng(0), datetime(2024, 3, 1)
    a, b = random.normal(30, 2, (2, 2000)) + 20 * random.integers(2, size=2000)
    times = [f"{start + timedelta(seconds=3 * n):%FT%T}Z" for n in range(2000)]
    events = pl.DataFrame({"time": times, "host": "web1", "latency": a, "bytes": 80 * b})
    events.write_ndjson(tmp_path / "events.jsonl")
    pl.DataFrame({"latitude": a, "longitude": b}).write_csv(tmp_path / "quakes.csv")
    lines = "".join(blocks(ROOT / page, "sh")).splitlines()
    commands = [c for c in lines if "stream-cluster" in c and not any(e in c for e in ENDLESS)]
    assert commands
    for command in commands:
        run(["sh", "-c", command], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
