"""The `tune` command."""

import logging
import logging.handlers
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from rich.bar import Bar
from rich.console import Console

from stream_cluster.cli.models import DBSCANOptions, TuneOptions
from stream_cluster.cli.running import source_of
from stream_cluster.cli.summary import make_table
from stream_cluster.cli.terminal import has_advised, make_console, show_notices, stop_on_signals
from stream_cluster.cli.text import counted, figure, printable
from stream_cluster.cli.tuning_runs import TuningRuns
from stream_cluster.dashboard.page import STANDARD_OUTPUT, check_target, render, write_page
from stream_cluster.dashboard.watching import source_name
from stream_cluster.errors import UsageError
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.models.density.space import METRICS as DBSCAN_METRICS
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.models.kmeans.model import METRICS as KMEANS_METRICS
from stream_cluster.models.tuning import (
    Density,
    Elbow,
    Forgetting,
    density_of,
    elbow_of,
    forgetting_of,
)
from stream_cluster.options import Options, is_kafka_address, is_prometheus_address, spelled
from stream_cluster.sources.prometheus.address import without_login

log = logging.getLogger("stream_cluster")

_BAR_WIDTH = 44
_MOST_ADVICE = 10_000
_TERMS_LISTED = 50
_MOST_ROUNDS = 3
_TINY_EPS = 1e-30
_PERCENTILES = (10, 25, 50, 60, 70, 80, 85, 90, 95, 98, 99)
# The first two only bound the sample, and the last may hold a password.
_NOT_REPEATED = ("limit", "until_end", "kafka_option")


class Findings(NamedTuple):
    runs: TuningRuns
    model: OnlineKMeans  # with automatic k
    metric: str
    elbow: Elbow | None
    forgetting: Forgetting | None
    density: Density | None


def run_tune(
    given: TuneOptions, sources: Sequence[str], options: Options, html: Path | None
) -> None:
    source = source_of(sources)
    if html:
        check_target(html)
    if (is_kafka_address(source) or is_prometheus_address(source)) and not options.reading.limit:
        options = replace(options, kafka=replace(options.kafka, until_end=True))
    errors, advice = show_notices(), logging.handlers.BufferingHandler(_MOST_ADVICE)
    advice.setLevel(logging.WARNING)
    advice.addFilter(lambda line: line.module != "health")  # It quotes bad records.
    log.addHandler(advice)
    with TemporaryDirectory() as scratch:
        found = _find(given, TuningRuns(source, options, Path(scratch)), errors)
    runs, model, _, elbow, forgetting, density = found

    console, commands = make_console(stderr=html == STANDARD_OUTPUT), {}
    shown = [without_login(name) for name in sources]
    groups = options.fields, options.reading, options.kafka
    shared = [argument for group in groups for argument in _as_typed(group)]
    subject = (
        f"{counted(model.events, 'event')} with {counted(len(runs.state.schema.terms), 'feature')}"
    )
    if runs.key is not None:
        subject += f", of the key {runs.key} (--where picks another)"
    console.print(printable(subject), style="bold", soft_wrap=True)
    if elbow:
        _print_elbow(console, elbow)
        own = ["-k", str(elbow.chosen), *_as_typed(given, without=("min_samples", "window"))]
        if forgetting:
            _print_forgetting(console, forgetting)
        if model.half_life:
            own += ["--half-life", str(model.half_life)]
        commands["kmeans"] = shlex.join(["stream-cluster", "kmeans", *shown, *own, *shared])
    if density:
        _print_density(console, density, given.min_samples)
        own = ["--eps", str(density.eps), *_as_typed(given)]
        if runs.is_scaled_by_default:
            own += ["--scale", "standard"]
        commands["dbscan"] = shlex.join(["stream-cluster", "dbscan", *shown, *own, *shared])
    if html:
        about = list(_about(found, options.reading.limit))
        said = [line.getMessage() for line in advice.buffer]
        context = {"source": source_name(source), "about": about, "advice": said}
        curves = {"elbow": elbow, "forgetting": forgetting, "density": density}
        write_page(render("tune", context | curves | {"commands": commands}), html)
    rest = ", with your --kafka-option settings" if options.kafka.kafka_option else ""
    rest += "" if shown == list(sources) else ", with your login"
    console.print(f"Ready to paste{rest}:", style="bold")
    for command in commands.values():
        console.print(printable(command), soft_wrap=True)
    if has_advised():
        log.warning("These do not follow the advice above. To do so, tune again with its options.")


def _find(given: TuneOptions, runs: TuningRuns, errors: Console) -> Findings:
    try:
        # It is only to hold the window, which is quickest if no point has a neighbour.
        holder = DBSCANOptions(eps=_TINY_EPS, min_samples=given.min_samples, window=given.window)
        dbscan = IncrementalDBSCAN(**holder.settings())
    except ValueError as error:
        raise UsageError(str(error)) from None
    metric: str = given.metric if given.metric in KMEANS_METRICS else "euclidean"
    model = runs.first(OnlineKMeans("auto", metric=metric), errors)
    stop_on_signals(_give_up)
    metric = model.metric if given.metric == "euclidean" else given.metric  # Words imply cosine.
    elbow = forgetting = density = None
    if metric in KMEANS_METRICS:
        # The best half-life depends on k, and k on the half-life.
        for _ in range(_MOST_ROUNDS):
            forgetting = forgetting_of(*runs.sampled(), len(model.centers_), metric)
            half_life = forgetting.chosen if forgetting else None
            if half_life == model.half_life:
                break
            model = runs.again(OnlineKMeans("auto", metric=metric, half_life=half_life))
        elbow = elbow_of(model)
    if metric in DBSCAN_METRICS:
        if len(X := runs.last_window(dbscan.clone({"metric": metric}))) < 2:
            raise UsageError("tune needs at least two events within one window")
        log.info(f"Trying DBSCAN on the last window's {counted(len(X), 'point')}.")
        density = density_of(X, given.min_samples, metric)
    return Findings(runs, model, metric, elbow, forgetting, density)


def _about(found: Findings, limit: int | None) -> Iterator[tuple[str, str]]:
    """What the page's figures are of, for a reader who did not see the command."""
    runs, model, metric, elbow, _, density = found
    tally, terms = runs.state.tally, runs.state.schema.terms
    more = f", the first {_TERMS_LISTED} of {len(terms):,}" if len(terms) > _TERMS_LISTED else ""
    yield "Features", ", ".join(terms[:_TERMS_LISTED]) + more
    counts = {"rejected": tally.rejected, "left out by --where": tally.filtered, "late": tally.late}
    rows = [("the first " if tally.records == limit else "") + counted(tally.records, "record")]
    yield "Read", ", ".join(rows + [f"{count:,} {fate}" for fate, count in counts.items() if count])
    if runs.key is not None:
        yield "Key", runs.key
    is_scaled = model.report(descriptions=False).sse_units == "scaled"
    units = "scaled units, as --scale gives them" if is_scaled else "the features' own units"
    events = counted(model.events, "event")
    if elbow:
        faded = f", with a half-life of {model.half_life:,}" if model.half_life else ""
        yield "k-means", f"covers all {events}{faded}. SSE is by {metric} distance, in {units}"
    if density:
        units = "standard deviations" if runs.is_scaled_by_default else units
        units = "kilometres" if metric == "haversine" else units
        part = f"the last {density.points:,} of" if density.points < model.events else "all"
        yield "DBSCAN", f"covers {part} {events}. eps is by {metric} distance, in {units}"


def _give_up() -> None:
    raise SystemExit(0)


def _as_typed(group: Any, without: Iterable[str] = ()) -> Iterator[str]:
    """The arguments that give a group of options its values."""
    for option in fields(group):
        value, flag = getattr(group, option.name), spelled(option.name.rstrip("_"))
        if value == option.default or option.name in (*without, *_NOT_REPEATED):
            continue
        if option.name in ("features", "ignore", "key", "keep", "profile"):
            value = ",".join(value)
        for item in value if isinstance(value, tuple) else [value]:
            text = "tab" if item == "\t" else str(item)
            if item is True:
                yield flag
            else:
                yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _print_elbow(console: Console, elbow: Elbow) -> None:
    console.print("\nk-means: SSE against k. Beyond the elbow, another cluster buys little.")
    rows = [
        (str(k), sse, "◀ auto picks this" if k == elbow.chosen else "")
        for k, sse in zip(elbow.ks, elbow.sses, strict=True)
    ]
    _print_bars(console, ("k", "SSE"), rows)


def _print_forgetting(console: Console, forgetting: Forgetting) -> None:
    verdict = "The data drifts." if forgetting.chosen else "Forgetting gains little here."
    console.print(f"k-means: the error of arriving events against the half-life. {verdict}")
    rows = [
        (
            "none" if length is None else f"{length:,}",
            error,
            "◀ suggested" if length == forgetting.chosen else "",
        )
        for length, error in zip(forgetting.half_lives, forgetting.errors, strict=True)
    ]
    _print_bars(console, ("half-life", "error"), rows)


def _print_density(console: Console, density: Density, min_samples: int) -> None:
    console.print(
        f"DBSCAN: the k-distance curve of {counted(density.points, 'point')}, for --min-samples "
        f"{min_samples}. The suggested eps comes closest to HDBSCAN's clusters."
    )
    distances = np.percentile(density.curve, _PERCENTILES)
    nearest = np.abs(distances - density.eps).argmin()
    rows = [
        (f"{share}%", distance, f"◀ --eps {density.eps}" if index == nearest else "")
        for index, (share, distance) in enumerate(zip(_PERCENTILES, distances, strict=True))
    ]
    _print_bars(console, ("core", "eps"), rows)
    table = make_table("eps", "clusters", "noise", "largest cluster", "")
    for trial in density.trials:
        note = "◀ suggested" if trial.eps == density.eps else ""
        cells = (
            figure(trial.eps),
            f"{trial.clusters:,}",
            f"{trial.noise:.1%}",
            f"{trial.largest:.1%}",
        )
        table.add_row(*cells, note, style="bold" if note else None)
    console.print(table)


def _print_bars(
    console: Console, headers: tuple[str, str], rows: Sequence[tuple[str, float, str]]
) -> None:
    table, top = make_table(*headers), max(value for _, value, _ in rows) or 1
    table.add_column(max_width=_BAR_WIDTH)
    table.add_column(no_wrap=True)
    for label, value, note in rows:
        bar = Bar(top, 0, value, color="yellow" if note else "cyan")
        table.add_row(label, figure(value), bar, note, style="bold" if note else None)
    console.print(table)
