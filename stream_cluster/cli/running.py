"""The commands that run a model."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from cyclopts import CycloptsError

from stream_cluster.api.engine import Engine
from stream_cluster.cli.incidents import IncidentDisplay
from stream_cluster.cli.models import ModelOptions
from stream_cluster.cli.progress import ProgressDisplay
from stream_cluster.cli.summary import print_reports
from stream_cluster.cli.terminal import make_console, show_notices, stop_on_signals
from stream_cluster.engine.reconciling import model_settings, option_of
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.options import Options
from stream_cluster.sinks import is_standard_output

log = logging.getLogger("stream_cluster")


def source_of(sources: Sequence[str]) -> object:
    """The SOURCE arguments as `Engine.run` takes them."""
    if not sources:
        raise UsageError("name a SOURCE: a file, or - for standard input")
    if len(sources) == 1:
        return sources[0]
    return [name if "://" in name else Path(name) for name in sources]


def run_model(
    kind: Callable[..., Model],
    given: ModelOptions,
    sources: Sequence[str],
    options: Options,
) -> None:
    source = source_of(sources)
    errors = show_notices()
    model = _model_of(kind, given)
    carries_data = any(map(is_standard_output, options.targets().values()))
    progress = ProgressDisplay(errors, animate=not (carries_data and sys.stdout.isatty()))
    console = errors if carries_data else make_console(stderr=False)
    has_receiver = bool(options.alerts.incidents or options.notifying.addresses())
    # On a terminal, only the console that draws the progress can print above it.
    screen = errors if errors.is_terminal and console.is_terminal else console
    incidents = IncidentDisplay(None if has_receiver else screen, options.fields.timezone)
    has_incidents = has_receiver or model.needs.monitors
    engine = Engine(
        model, observers=[progress, incidents] if has_incidents else [progress], **vars(options)
    )
    engine.defaults |= model_settings(kind(**type(given)().settings()))
    del engine.defaults["model"]

    def hang_up() -> None:
        engine._between_batches(partial(_reread_config, engine, kind, given))
        engine.request_snapshot()

    stop_on_signals(engine.stop, hang_up)
    try:
        with progress:
            engine.run(source)
    finally:
        # A run that fails for its many bad records has a summary too.
        if engine.reports:
            counts = [incidents.closing_line()] if has_incidents else []
            console.print(progress.closing_line(), *counts)
            print_reports(console, engine.reports)


def _model_of(kind: Callable[..., Model], given: ModelOptions) -> Model:
    try:
        return kind(**given.settings())
    except ValueError as error:
        name, _, problem = str(error).partition(" ")
        named = option_of(name) if name in given.settings() else name
        raise UsageError(f"{named} {problem}") from None


def _reread_config(engine: Engine, kind: Callable[..., Model], given: ModelOptions) -> None:
    """Take up what may change in mid-run. The command line still overrides the file."""
    from stream_cluster.cli.app import app  # which is what runs this command

    try:
        arguments = app.parse_args(exit_on_error=False, print_error=False)[1].kwargs
        if (shared := arguments.get("shared")) is None or shared.config is None:
            return
        options = shared.options(arguments.get("entities", Options.entities))
        model = _model_of(kind, arguments.get("model", given))
        engine._take_up(options, model)
    except (CycloptsError, UsageError) as error:
        log.warning(f"The config file is not taken up, so nothing changes: {error}")
        return
    log.info(f"Read {shared.config} again.")
    if options != engine.options or model_settings(model) != model_settings(_model_of(kind, given)):
        log.warning("Some of its changes need a restart. Those to alerts and addresses do not.")
