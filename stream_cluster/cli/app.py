"""The commands and their arguments."""

import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import UNSET, App, ArgumentCollection, CycloptsError, Group, Parameter, Token

import stream_cluster
from stream_cluster.cli.models import (
    DBSCANOptions,
    HDBSCANOptions,
    KMeansOptions,
    ModelOptions,
    TopicsOptions,
    TuneOptions,
    WatchOptions,
)
from stream_cluster.cli.terminal import abandon_standard_output
from stream_cluster.cli.text import printable
from stream_cluster.errors import OutputClosedError, RunError, UsageError
from stream_cluster.options import Entities, Fields, Kafka, Options, Reading, Running, Writing
from stream_cluster.options.alerts import Alerts, Notifying
from stream_cluster.options.checking import checked, from_command_line, texts
from stream_cluster.options.config import read_config
from stream_cluster.options.kafka import client_options

_MODEL, _ALERTS, _FIELDS, _READING, _WRITING, _RUNNING, _KAFKA = map(
    Group.create_ordered, ("Model", "Alerts", "Fields", "Reading", "Writing", "Running", "Kafka")
)
_KMEANS, _DBSCAN, _TUNE, _WATCH = KMeansOptions(), DBSCANOptions(), TuneOptions(), WatchOptions()
_HDBSCAN, _TOPICS = HDBSCANOptions(), TopicsOptions()

_SOURCES = (
    "Logs, JSON or tables such as CSV and Parquet, in order, or a folder of them; "
    "- for standard input; kafka://HOST:PORT/TOPIC; or "
    "'prometheus://HOST:PORT?query=PROMQL&step=1m'."
)

Sources = Annotated[str, Parameter(name="SOURCE", help=_SOURCES)]
FieldsGroup = Annotated[Fields, Parameter(name="*", group=_FIELDS)]
ReadingGroup = Annotated[Reading, Parameter(name="*", group=_READING)]
KafkaGroup = Annotated[Kafka, Parameter(name="*", group=_KAFKA)]
_OF_MODEL = Parameter(name="*", group=_MODEL)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Shared:
    """The options that all the commands of models have."""

    fields: FieldsGroup = Options.fields
    reading: ReadingGroup = Options.reading
    writing: Annotated[Writing, Parameter(name="*", group=_WRITING)] = Options.writing
    alerts: Annotated[Alerts, Parameter(name="*", group=_ALERTS)] = Options.alerts
    notifying: Annotated[Notifying, Parameter(name="*", group=_ALERTS)] = Options.notifying
    running: Annotated[Running, Parameter(name="*", group=_RUNNING)] = Options.running
    kafka: KafkaGroup = Options.kafka
    config: Annotated[Path | None, Parameter(group=_RUNNING)] = None
    """A TOML file of options, which may also name the source. The command line overrides it."""

    def options(self, entities: Entities = Options.entities) -> Options:
        """`_gather_options` has already put what the config file holds into the groups."""
        groups = {name: group for name, group in vars(self).items() if name != "config"}
        return Options(**groups, entities=entities)


_SHARED = Shared()


def _gather_options(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Give each option its checked value, from the command line or else the `--config` file."""
    options = [
        argument
        for argument in arguments
        if argument.keys and argument.name not in ("*", "--config")
    ]
    known = {name: option.name for option in options for name in option.names if name[1] == "-"}
    files = [token for given in arguments if given.name == "--config" for token in given.tokens]
    found = read_config(files[-1].value, [*known, "source"], commands[0]) if files else {}
    sources = [Token(value=text) for text in texts(found.pop("source", None))]
    for given in arguments:
        if given.name == "SOURCE" and not given.tokens:
            given.tokens = sources
    stored = {known[name]: value for name, value in found.items()}
    for option in options:
        typed, value = option.tokens, stored.get(option.name, UNSET)
        if option.name == "--kafka-option":  # These add up, so that a secret can stay in the file.
            typed[:0] = [Token(value=text) for text in client_options(stored.get(option.name))]
            continue
        if typed:
            is_single = option.token_count() == (1, False)  # not a flag, nor a list
            value = from_command_line(option.hint, typed[0].value) if is_single else UNSET
        if value is not UNSET:
            option.tokens = [Token(implicit_value=checked(option.keys[-1], option.hint, value))]


_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SECONDS_BETWEEN_THREADS = 0.0005  # The reader and the writer need the GIL often, but briefly.

app = App(
    name="stream-cluster",
    help="Cluster a stream of events as they arrive, and flag the strange ones.",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    config=_gather_options,
    result_action="return_value",
)


@app.command(sort_key=1)
def watch(
    *sources: Sources, model: Annotated[WatchOptions, _OF_MODEL] = _WATCH, shared: Shared = _SHARED
) -> None:
    """Alert on anomalies and silence in metrics, events or logs, with no settings."""
    _run("Detector", model, sources, shared.options())


@app.command(sort_key=2)
def kmeans(
    *sources: Sources,
    model: Annotated[KMeansOptions, _OF_MODEL] = _KMEANS,
    shared: Shared = _SHARED,
) -> None:
    """Online k-means: round clusters, in bounded memory."""
    _run("OnlineKMeans", model, sources, shared.options())


@app.command(sort_key=3)
def dbscan(
    *sources: Sources,
    model: Annotated[DBSCANOptions, _OF_MODEL] = _DBSCAN,
    entities: Annotated[Entities, _OF_MODEL] = Options.entities,
    shared: Shared = _SHARED,
) -> None:
    """Exact incremental DBSCAN: clusters of any shape, and noise, over a sliding window."""
    _run("IncrementalDBSCAN", model, sources, shared.options(entities))


@app.command(sort_key=4)
def hdbscan(
    *sources: Sources,
    model: Annotated[HDBSCANOptions, _OF_MODEL] = _HDBSCAN,
    entities: Annotated[Entities, _OF_MODEL] = Options.entities,
    shared: Shared = _SHARED,
) -> None:
    """Incremental HDBSCAN: clusters of any shape and density, and noise, with no eps."""
    _run("IncrementalHDBSCAN", model, sources, shared.options(entities))


@app.command(sort_key=5)
def patterns(*sources: Sources, shared: Shared = _SHARED) -> None:
    """Turn a log into templates, with their counts, examples and parameters."""
    _run("Patterns", ModelOptions(), sources, shared.options())


@app.command(sort_key=6)
def topics(
    *sources: Sources,
    model: Annotated[TopicsOptions, _OF_MODEL] = _TOPICS,
    shared: Shared = _SHARED,
) -> None:
    """Group people's texts, or their embeddings, by topic, and notice new topics."""
    _run("Topics", model, sources, shared.options())


@app.command(sort_key=0)
def demo(*, events: int | None = None, seed: int = 0, serve: str | None = None) -> None:
    """Run watch, kmeans and dbscan on generated streams with planted faults.

    Parameters
    ----------
    events
        The length of the stream. Default: 100000, or endless with --serve.
    seed
        Another seed gives another stream.
    serve
        Run at a watchable pace until stopped, with a live dashboard at [HOST:]PORT.
    """
    from stream_cluster.cli.demo import run_demo

    run_demo(events, seed, serve)


@app.command(sort_key=7)
def tune(
    *sources: Annotated[str, Parameter(name="SOURCE")],
    model: Annotated[TuneOptions, _OF_MODEL] = _TUNE,
    fields: FieldsGroup = Options.fields,
    reading: ReadingGroup = Options.reading,
    kafka: KafkaGroup = Options.kafka,
    html: Annotated[Path | None, Parameter(group=_WRITING)] = None,
) -> None:
    """Suggest k, the half-life and eps, with the elbow and k-distance curves.

    Parameters
    ----------
    sources
        As for kmeans. A topic or query is read up to now. Stop a pipe with --limit or Ctrl-C.
    html
        Also write the charts to this self-contained page, or - for standard output.
    """
    with _loading():
        from stream_cluster.cli.tune import run_tune

    run_tune(model, sources, Options(fields=fields, reading=reading, kafka=kafka), html)


@app.command(sort_key=8)
def inspect(
    state: Path,
    /,
    *,
    json: bool = False,
    html: Path | None = None,
    members: Path | None = None,
    with_records: bool = False,
) -> None:
    """Show what a state folder or a saved model holds.

    Parameters
    ----------
    state
        A folder from --state, or a file from a model's save method.
    json
        Print the report as one JSON object; with keys, one line for each.
    html
        Also write the dashboard's charts to this self-contained page, or - for standard output.
    members
        Also write the stored points, with their clusters, to a .csv, .jsonl or .geojson file.
    with_records
        Put the whole records of anomalies and incidents in the --html page.
    """
    from stream_cluster.cli.states import show_state

    show_state(state, as_json=json, html=html, members=members, records=with_records)


@app.command(sort_key=9)
def merge(*states: Annotated[Path, Parameter(name="STATE")], into: Path) -> None:
    """Join k-means states that saw different events.

    Parameters
    ----------
    states
        State folders or saved models.
    into
        A new state folder for the result.
    """
    from stream_cluster.cli.states import merge_and_show

    merge_and_show(states, into)


def main() -> NoReturn:
    """Exit with 0 when done or stopped, 2 for a user's mistake, and 1 for anything else."""
    atexit.register(gc.freeze)  # Nothing needs sweeping on the way out.
    try:
        app(exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:  # It quotes arguments, and an address may hold a password.
        _fail(re.sub(r"://\S*", "://…", str(error)), 2)
    except UsageError as error:
        _fail(error, 2)
    except OutputClosedError:
        abandon_standard_output()
    except (RunError, OSError) as error:
        abandon_standard_output()
        _fail(error, 1)
    except MemoryError:
        _fail("out of memory. A shorter --window or a smaller --batch-size needs less", 1)
    sys.exit(0)


def _run(kind: str, given: ModelOptions, sources: Sequence[str], options: Options) -> None:
    """`kind` names the model's class, so that no other model is imported."""
    with _loading():
        from stream_cluster.cli.running import run_model

        model_class = getattr(stream_cluster, kind)
    run_model(model_class, given, sources, options)


@contextmanager
def _loading() -> Iterator[None]:
    """While libraries load there is nothing to save and no garbage to collect."""
    for number in (signal.SIGINT, signal.SIGTERM):  # A run then sets handlers of its own.
        signal.signal(number, lambda *_: os._exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)


def _fail(message: object, status: int) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
