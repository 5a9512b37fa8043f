"""The `inspect` and `merge` commands."""

import logging
from collections.abc import Sequence
from pathlib import Path

from stream_cluster.cli.summary import print_reports
from stream_cluster.cli.terminal import make_console, show_notices
from stream_cluster.cli.text import printable
from stream_cluster.dashboard.page import check_target, render_report
from stream_cluster.engine import Standing, merge_states, read_state
from stream_cluster.errors import UsageError
from stream_cluster.sinks import Objects, make_sink

log = logging.getLogger("stream_cluster")


def show_state(path: Path, *, as_json: bool, html: Path | None) -> None:
    show_notices()
    standing = Standing.from_state(read_state(path))
    if html:
        check_target(html)
        html.write_text(render_report(standing), "utf-8")
        log.info(f"Wrote {html}.")
    if as_json:
        sink = make_sink("-", overwrite=False)
        sink.open(replaying=False)
        sink.write(Objects(standing.reports().lines()))
    else:
        _describe(standing)


def merge_and_show(paths: Sequence[Path], into: Path) -> None:
    if len(paths) < 2:
        raise UsageError("name at least two states to merge")
    show_notices()
    _describe(merge_states(paths, into))


def _describe(standing: Standing) -> None:
    model, survey = standing.lanes.model, standing.survey
    settings = ", ".join(f"{name}={value!r}" for name, value in model.settings().items())
    facts = {
        "Model": f"{type(model).__name__}({settings})",
        "Features": ", ".join(survey.features if survey else map(str, model.feature_names or ())),
    }
    if survey:
        facts |= {
            "Scale": survey.scale if survey.spreads else "",
            "Time": ", ".join(survey.time),
            "Key": survey.key or "",
            "Entity": survey.entity or "",
        }
    console = make_console(stderr=False)
    for name, fact in facts.items():
        if fact:
            console.print(f"{name}: {printable(fact)}", soft_wrap=True)
    print_reports(console, standing.reports(), model.feature_names)
