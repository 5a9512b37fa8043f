"""One type check, with the same words for the command line, a config file and `Engine`."""

from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.cli.app import app
from stream_cluster.errors import UsageError
from stream_cluster.options import Options, Reading, Writing

SINGLE_OPTIONS = [
    option.name
    for group in vars(Options()).values()
    for option in fields(group)
    if not isinstance(option.default, tuple)
]


def typed(*words):
    """The groups of options that the command line makes of these words."""
    given = app.parse_args(["kmeans", "x", *map(str, words)], exit_on_error=False)[1].kwargs
    return vars(given.pop("shared").options()) | given


def refusal(attempt, *words, **keywords):
    with pytest.raises(UsageError) as raised:
        attempt(*words, **keywords)
    return str(raised.value)


def engine(**options):
    return Engine(OnlineKMeans(1), **options)


@pytest.mark.parametrize(
    ("name", "value", "toml", "words", "message"),
    [
        ("overwrite", "false", '"false"', None, "--overwrite must be true or false, not 'false'"),
        ("limit", "5", '"5"', None, "--limit must be a whole number, not '5'"),
        ("limit", "x", '"x"', "x", "--limit must be a whole number, not 'x'"),
        ("limit", True, "true", None, "--limit must be a whole number, not True"),
        ("batch_size", 2.5, "2.5", "2.5", "--batch-size must be a whole number, not 2.5"),
        ("speed", "fast", '"fast"', "fast", "--speed must be a number, not 'fast'"),
        ("output", True, "true", None, "--output must be a path, not True"),
        ("serve_token", ["horse"], '["horse"]', None, "--serve-token must be text, not a list"),
    ],
)
def test_a_wrong_type_gets_one_message_everywhere(name, value, toml, words, message, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text(f"{name} = {toml}")
    assert refusal(engine, **{name: value}) == message
    assert refusal(engine, config=config) == message
    assert refusal(typed, "--config", config) == message
    if words:
        assert refusal(typed, "--" + name.replace("_", "-"), words) == message


@pytest.mark.parametrize("name", SINGLE_OPTIONS)
def test_every_option_is_checked(name):
    assert " must be " in refusal(engine, **{name: object()})


def test_a_group_is_checked_too():
    assert "true or false" in refusal(Writing, overwrite="no")
    assert "give a Reading" in refusal(engine, reading={"limit": 5})


def test_the_spellings_of_python(tmp_path):
    options = engine(
        reading=Reading(speed=2),
        limit=np.int64(5),
        batch_size=1e3,
        features="a, b",
        keep=["c", 7],
        where={"kind": ["a", True]},
        output=tmp_path / "out.jsonl",
        report_every=timedelta(minutes=1),
    ).options
    assert options.reading == Reading(speed=2.0, limit=5, batch_size=1000)
    assert type(options.reading.limit) is type(options.reading.batch_size) is int
    assert (options.fields.features, options.fields.keep) == (("a", "b"), ("c", "7"))
    assert options.fields.where == ("kind=a", "kind=true")
    assert Path(options.writing.output) == tmp_path / "out.jsonl"
    assert options.running.report_every == timedelta(minutes=1)


def test_a_file_and_the_command_line_give_the_same_options(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text(
        'features = ["a", "b"]\nwhere = { n = 1 }\noverwrite = true\nlimit = 9\nalert_rate = 0.05\n'
        '[kafka]\nfrom = 1700000000\nkafka-option = { acks = "all" }\n'
        "[kmeans]\nn-clusters = 3\n[watch]\nsensitivity = 2"
    )
    words = "--features a,b --where n=1 --overwrite --alert-rate .05 --from 1700000000 -k 3"
    both = ["--limit", "1e3", "--kafka-option", "linger.ms=5"]
    stored = typed("--config", config, *both)
    assert stored == typed(*words.split(), "--kafka-option", "acks=all", *both)
    assert stored["reading"].limit == 1000
    assert engine(config=config).options.fields == stored["fields"]
