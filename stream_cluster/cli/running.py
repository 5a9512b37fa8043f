"""The commands that run a model."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from stream_cluster.api.engine import Engine
from stream_cluster.cli.incidents import IncidentDisplay
from stream_cluster.cli.models import ModelOptions
from stream_cluster.cli.progress import ProgressDisplay
from stream_cluster.cli.summary import print_reports
from stream_cluster.cli.terminal import make_console, show_notices, stop_on_signals
from stream_cluster.engine.reconciling import model_settings, option_of
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.options import Options, is_kafka_address
from stream_cluster.sinks import is_standard_output


def source_of(sources: Sequence[str]) -> object:
    """The SOURCE arguments as `Engine.run` takes them."""
    if not sources:
        raise UsageError("name a SOURCE: a file, or - for standard input")
    if len(sources) == 1:
        return sources[0]
    return [name if is_kafka_address(name) else Path(name) for name in sources]


def run_model(
    kind: Callable[..., Model],
    given: ModelOptions,
    sources: Sequence[str],
    options: Options,
) -> None:
    source = source_of(sources)
    errors = show_notices()
    try:
        model = kind(**given.settings())
    except ValueError as error:
        name, _, problem = str(error).partition(" ")
        named = option_of(name) if name in given.settings() else name
        raise UsageError(f"{named} {problem}") from None

    carries_data = any(map(is_standard_output, options.targets().values()))
    progress = ProgressDisplay(errors, animate=not (carries_data and sys.stdout.isatty()))
    console = errors if carries_data else make_console(stderr=False)
    has_receiver = bool(options.alerts.incidents or options.notifying.addresses())
    # On a terminal, only the console that draws the progress can print above it.
    screen = errors if errors.is_terminal and console.is_terminal else console
    incidents = IncidentDisplay(None if has_receiver else screen)
    has_incidents = has_receiver or model.needs.monitors
    engine = Engine(model, observers=[progress, *[incidents] * has_incidents], **vars(options))
    engine.defaults |= model_settings(kind(**type(given)().settings()))
    del engine.defaults["model"]
    stop_on_signals(engine.stop, engine.request_snapshot)
    try:
        with progress:
            engine.run(source)
    finally:
        # A run that fails for its many bad records has a summary too.
        if engine.reports:
            console.print(progress.closing_line(), *[incidents.closing_line()] * has_incidents)
            print_reports(console, engine.reports)
