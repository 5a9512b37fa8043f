"""The `demo` command."""

import polars as pl
from rich.console import Console

from stream_cluster.api.engine import Engine
from stream_cluster.cli.demo_metrics import DAYS, FAULTS, demo_metrics
from stream_cluster.cli.demo_stream import CLUSTERS, PLANTED_SHARE, demo_stream
from stream_cluster.cli.incidents import IncidentDisplay
from stream_cluster.cli.progress import ProgressDisplay
from stream_cluster.cli.summary import print_reports
from stream_cluster.cli.terminal import make_console, show_notices, stop_on_signals
from stream_cluster.cli.text import counted, figure, sparkline
from stream_cluster.engine import Batch, Observer, Reports
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.models.detector import Detector
from stream_cluster.models.kmeans import OnlineKMeans

_POINTS_ON_CURVE = 50
_USUAL_EVENTS = 100_000
_MOST_EVENTS = 50_000_000
_WATCHABLE_SPEED = 20  # times the stream's own hundred events a second
# Twice the planted share leaves room for all of them, as the rate is a share of all events.
_ALERT_RATE = 2 * PLANTED_SHARE


class _Scorecard(Observer):
    """Compares the flags with what was planted, which the models are never told."""

    wants_reports = True

    def __init__(self, stream: pl.DataFrame) -> None:
        self._is_planted = stream["planted"].to_numpy()
        self.planted = self.caught = self.false_alarms = 0
        self.sse: list[float] = []

    def judged(self, batch: Batch) -> None:
        planted, flagged = self._is_planted[batch.events.positions], batch.verdicts.anomalies
        self.planted += int(planted.sum())
        self.caught += int((planted & flagged).sum())
        self.false_alarms += int((~planted & flagged).sum())

    def reported(self, reports: Reports, *, final: bool) -> None:
        if not final and (sse := reports.overall().sse) is not None:
            self.sse.append(sse)


def run_demo(events: int | None, seed: int, serve: str | None) -> None:
    if not (events is None or 0 < events <= _MOST_EVENTS) or seed < 0:
        raise UsageError(f"--events must be from 1 to {_MOST_EVENTS:,}, and --seed 0 or more")
    console, errors = make_console(stderr=False), show_notices()
    if serve is not None:
        _serve(demo_stream(events, seed, roaming=True), serve, console, errors)
    elif _watch(seed, console):
        _compare(events or _USUAL_EVENTS, seed, console, errors)


def _watch(seed: int, console: Console) -> bool:
    """Returns whether it got to the end."""
    metrics, incidents = demo_metrics(seed), IncidentDisplay(console)
    console.print(
        f"{DAYS} days of metrics from three servers. Hidden in them are {', '.join(FAULTS[:-1])} "
        f"and {FAULTS[-1]}."
    )
    console.print("\nwatch --key host", style="bold cyan")
    engine = Engine(Detector(), observers=[incidents], key="host")
    stop_on_signals(engine.stop)
    report = engine.run(metrics)
    console.print(f"{counted(report.events, 'event')}: {incidents.closing_line()}\n", style="bold")
    return report.events == len(metrics)


def _dbscan() -> IncrementalDBSCAN:
    return IncrementalDBSCAN(0.5, 10, window=10_000, alert_rate=_ALERT_RATE)


def _serve(stream: object, address: str, console: Console, errors: Console) -> None:
    console.print(
        "DBSCAN on drifting clusters, with anomalies planted among them. Ctrl-C stops it."
    )
    with ProgressDisplay(errors, animate=True) as progress:
        engine = Engine(
            _dbscan(),
            observers=[progress],
            features=["x", "y"],
            time="time",
            speed=_WATCHABLE_SPEED,
            serve=address,
        )
        stop_on_signals(engine.stop)
        engine.run(stream)
    assert engine.reports is not None
    print_reports(console, engine.reports)


def _compare(events: int, seed: int, console: Console, errors: Console) -> None:
    stream = pl.concat(demo_stream(events, seed))
    console.print(
        f"A stream of {counted(events, 'event')}: four clusters drift round a circle, and a fifth "
        f"appears at its centre. About one event in {1 / PLANTED_SHARE:,.0f} is planted outside."
    )
    models = {
        f"k-means: -k {CLUSTERS} --half-life 5000": OnlineKMeans(
            CLUSTERS, half_life=5000, alert_rate=_ALERT_RATE
        ),
        "DBSCAN: --eps 0.5 --min-samples 10 --window 10000": _dbscan(),
    }
    for title, model in models.items():
        console.print(f"\n{title} --alert-rate {_ALERT_RATE}", style="bold cyan")
        if _show(model, stream, console, errors) < events:
            return
    console.print("\nWatch it in a browser: stream-cluster demo --serve 8050")
    console.print("Next, try a file of your own: stream-cluster watch events.csv")


def _show(model: Model, stream: pl.DataFrame, console: Console, errors: Console) -> int:
    """Run one model, and return how many events it got through."""
    scorecard = _Scorecard(stream)
    with ProgressDisplay(errors, animate=True) as progress:
        engine = Engine(
            model,
            observers=[progress, scorecard],
            features=["x", "y"],
            report_every=max(1, len(stream) // _POINTS_ON_CURVE),
        )
        stop_on_signals(engine.stop)
        report = engine.run(stream)
    assert engine.reports is not None
    print_reports(console, engine.reports)
    if scorecard.sse:
        console.print(
            f"SSE over time  {sparkline(scorecard.sse)}  peak {figure(max(scorecard.sse))}"
        )
    console.print(
        f"Flagged {scorecard.caught:,} of the {scorecard.planted:,} planted anomalies, "
        f"and {counted(scorecard.false_alarms, 'other event')}, "
        "which include any that began the fifth cluster."
    )
    return report.events
