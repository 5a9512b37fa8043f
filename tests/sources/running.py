"""Run the engine over an input, and give back what it made of each record."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from stream_cluster import Engine, OnlineKMeans


class Run(NamedTuple):
    rows: list  # the kept fields of each event, as text
    times: list
    positions: list
    rejects: list
    centre: list  # the mean of each feature


def run(source, keep=(), **options):
    with tempfile.TemporaryDirectory() as folder:
        rejects = Path(folder, "rejects.jsonl")
        engine = Engine(OnlineKMeans(1), keep=keep, rejects=rejects, scale="none", **options)
        verdicts = list(engine.stream(source))
        names = keep.split(",") if keep else []
        return Run(
            [tuple(_text(verdict.fields[name]) for name in names) for verdict in verdicts],
            [verdict.time for verdict in verdicts],
            [verdict.position for verdict in verdicts],
            [json.loads(line) for line in rejects.read_text().splitlines()],
            engine.model.centers_[0].tolist() if verdicts else [],
        )


def _text(value):
    return None if value is None else str(value)
