"""The `inspect` and `merge` commands."""

import logging
from collections.abc import Sequence
from pathlib import Path

from stream_cluster.cli.members import write_members
from stream_cluster.cli.summary import print_reports
from stream_cluster.cli.terminal import make_console, show_notices
from stream_cluster.cli.text import counted, printable
from stream_cluster.dashboard.history import joined_histories
from stream_cluster.dashboard.page import STANDARD_OUTPUT, check_target, render_report, write_page
from stream_cluster.dashboard.watching import source_name
from stream_cluster.engine import RunState, merge_states, read_state
from stream_cluster.engine.stages.event_time import spoken
from stream_cluster.errors import UsageError
from stream_cluster.sinks import Objects, make_sink

log = logging.getLogger("stream_cluster")


def show_state(
    path: Path, *, as_json: bool, html: Path | None, members: Path | None, records: bool = False
) -> None:
    show_notices()
    if records and not html:
        raise UsageError("--with-records is for the page of --html")
    if as_json and html == STANDARD_OUTPUT:
        raise UsageError("--json and --html - cannot both have standard output")
    state = read_state(path)
    if html:
        check_target(html)
        write_page(render_report(state, source_name(path), records=records), html)
    if members:
        log.info(f"Wrote {counted(write_members(state, members), 'point')} to {members}.")
    if as_json:
        sink = make_sink("-", overwrite=False)
        sink.open(replaying=False)
        sink.write(Objects(state.reports().lines()))
    elif html != STANDARD_OUTPUT:
        _describe(state)


def merge_and_show(paths: Sequence[Path], into: Path) -> None:
    if len(paths) < 2:
        raise UsageError("name at least two states to merge")
    show_notices()
    _describe(merge_states(paths, into, joined_histories))


def _describe(state: RunState) -> None:
    model, schema = state.models.model, state.schema
    settings = ", ".join(f"{name}={value!r}" for name, value in model.settings().items())
    is_scaled = any(not own.fit.scaling.is_identity for own in state.models.by_key.grown.values())
    facts = {
        "Model": f"{type(model).__name__}({settings})",
        "Features": ", ".join(state.models.terms),
        "Scale": schema.scale if is_scaled else "",
        "Time": ", ".join(schema.time),
        "Every": spoken(schema.every) if schema.every else "",
        "Key": ", ".join(schema.key),
        "Entity": schema.entity or "",
    }
    console = make_console(stderr=False)
    for name, fact in facts.items():
        if fact:
            console.print(f"{name}: {printable(fact)}", soft_wrap=True)
    print_reports(console, state.reports())
