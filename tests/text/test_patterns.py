"""Log lines into templates."""

import re
from random import Random

import numpy as np
import polars as pl
import pytest
from texts import KINDS, address, log, name, noise, replay

from stream_cluster import Patterns
from stream_cluster.models.patterns.lines import shapes_of, without_numbers


def templates(model):
    return {one.description: one.size for one in model.report().clusters}


def learnt(lines):
    model = Patterns()
    model.update(lines)
    return model


def names(count, seed=0):
    random = Random(seed)
    return [name(random) for _ in range(count)]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("seed", range(3))
def test_each_kind_of_line_is_exactly_one_pattern(seed):
    lines, kinds = log(2500, seed)
    model = learnt(lines)
    pairs = set(zip(kinds, model.predict(lines).tolist(), strict=True))
    assert len(pairs) == len({label for _, label in pairs}) == len(KINDS)
    later, later_kinds = log(500, seed + 10)
    fits = [pair in pairs for pair in zip(later_kinds, model.predict(later).tolist(), strict=True)]
    assert all(fits)


@pytest.mark.parametrize(
    ("kind", "template"),
    [
        ("name", "Failed password for <*> from <*> port <*>"),
        ("first word", "<*> logged in"),
        ("full name", "Order placed by <*> at the desk"),
        ("phrase", 'Search for "<*>" took <*> ms'),
        ("path", "cannot open <*>: no such file"),
        ("list", "deleting blocks <*>"),
        ("java", "Request failed java.lang.NullPointerException: no value <*>"),
        ("python", "Traceback (most recent call last): <*> KeyError: no such item"),
        ("japanese", "ユーザー<*>がログインしました"),
    ],
)
def test_a_description_is_the_template(kind, template):
    assert templates(learnt(log(200, kinds=[kind])[0])) == {template: 200}


def test_a_template_and_its_parameters_give_the_line_back():
    lines = [*log(1500)[0], "", "   ", "a {0} %s b 12", "odd \x1a mark 7", "/blog/2024/05/x?y=1"]
    details = Patterns().update(lines).details.to_frame()
    for line, (template, parameters) in zip(lines, details.rows(), strict=True):
        pieces = template.split("<*>")
        rebuilt = "".join(map("".join, zip(pieces, [*parameters, ""], strict=True)))
        assert "".join(rebuilt.split()) == "".join(line.split())


def test_parameters_are_whole_values():
    model = learnt(log(50, kinds=["name"])[0])
    verdicts = model.update(["Failed password for root from 10.1.2.3 port 22"])
    assert verdicts.details.to_frame()["parameters"].to_list() == [["root", "10.1.2.3", "22"]]


def test_patterns_are_born_widen_and_merge_and_say_so():
    lines = [f"session for {user} on eth0" for user in ("ann", "bob", "bob", "cy", "dee")]
    verdicts = Patterns().update([*lines, "session for eve on eth1"])
    assert [(*change, change.description) for change in verdicts.changes] == [
        ("born", 0, (), 0, "session for ann on eth0"),
        ("born", 1, (), 1, "session for bob on eth0"),
        ("born", 2, (), 3, "session for cy on eth0"),
        ("merged", 1, (0, 2), 4, "session for <*> on eth0"),
        ("widened", 1, (), 5, "session for <*> on <*>"),
    ]
    assert verdicts.labels.tolist() == [0, 1, 1, 2, 1, 1]


@pytest.mark.parametrize(
    "lines",
    [
        ["connection to the server is up", "connection to the server is down"],
        [
            f"the nightly job {verb}"
            for verb in ("started", "stopped", "paused", "resumed", "waiting")
        ],
        [f"{level} cache is cold" for level in ("INFO", "WARN", "ERROR", "FATAL")],
        [f"[main] shop.web.Handler INFO {word}" for word in names(60)],
        [f"[main] shop.web.Handler INFO {text}" for text in noise(60, words=3)],
        [f'level=info service=shop region=north msg="{text}" n=1' for text in noise(60, words=2)],
        ["worker number 3", "worker number stopped"],
    ],
)
def test_lines_that_differ_in_what_they_say_stay_apart(lines):
    assert list(templates(learnt(lines * 3)).values()) == [3] * len(lines)


@pytest.mark.parametrize(
    "rare",
    [
        "backup of the volume FAILED",
        "backup of the volume was not needed",
        "backup of a volume kavo",
        "FATAL kernel panic",
    ],
)
def test_a_rare_line_keeps_its_own_pattern_and_is_flagged(rare):
    lines = [f"backup of the volume {one}" for one in names(2000)]
    model = Patterns()
    verdicts = model.update([*lines[:1000], rare, *lines[1000:]])
    assert np.flatnonzero(verdicts.anomalies).tolist() == [1000]
    assert templates(model) == {"backup of the volume <*>": 2000, rare: 1}


def test_a_pattern_has_its_times_and_examples():
    model, lines = (
        Patterns(),
        ["took 1 ms", "idle", "took 1 ms", "took 2 ms", "took 3 ms", "took 4 ms"],
    )
    model.update(lines, times=[20, 21, 10, 30, 50, 40])
    took, idle = model.report().clusters
    assert (took.first_seen, took.last_seen, idle.first_seen, idle.last_seen) == (10, 50, 21, 21)
    assert took.examples == ("took 1 ms", "took 2 ms", "took 3 ms")
    assert learnt(lines).report().clusters[0].first_seen is None


def test_an_unknown_line_has_no_pattern_and_asking_changes_nothing():
    model = learnt(log(600, kinds=["name"])[0])
    before = model.report()
    verdicts = model.judge(["Failed password for zed from 1.2.3.4 port 5", "disk on fire"])
    assert (verdicts.labels.tolist()[1], verdicts.anomalies.tolist()) == (-1, [False, True])
    assert verdicts.labels[0] == before.clusters[0].id and model.report() == before


@pytest.mark.slow
def test_noise_is_dropped_and_said_but_a_common_pattern_stays():
    random, lines = Random(0), noise(13_000)
    lines[::100] = [f"connection from {address(random)}" for _ in lines[::100]]
    model = Patterns()
    verdicts, report = model.update(lines), model.report()
    assert len(report.clusters) <= 10_000 and templates(model)["connection from <*>"] == 130
    assert replay(verdicts.changes) == {one.id for one in report.clusters}
    assert report.noise + sum(one.size for one in report.clusters) == len(lines)


def test_very_long_lines_are_cut_and_cost_little_room():
    lines = ["x" * 3_000_000, "word " * 500_000, "1 " * 500_000, "{'a': " * 100_000, "語" * 100_000]
    model = Patterns()
    verdicts = model.update(lines * 2)
    assert verdicts.labels[:5].tolist() == verdicts.labels[5:].tolist()
    assert len(verdicts.details.to_frame()) == 10
    assert len(re.sub(r"\s", "", str(model.to_state()))) < 200_000


@pytest.mark.slow
def test_any_mixture_of_tokens_is_covered_by_its_template():
    random = Random(0)
    tokens = [
        *"ab c=:(){}\"'/._-",
        " ",
        " ",
        " ",
        "12",
        "x1",
        "Al",
        "語",
        "KB",
        "\n\t",
        "error",
        "\x1a",
    ]
    lines = ["".join(random.choices(tokens, k=random.randint(0, 14))) for _ in range(3000)]
    model = Patterns()
    verdicts = model.update(lines)
    frame = verdicts.details.to_frame()
    wildcards = frame["template"].str.count_matches("<*>", literal=True)
    assert frame.filter(wildcards != pl.col("parameters").list.len()).is_empty()
    assert replay(verdicts.changes) == {one.id for one in model.report().clusters}


def test_taking_the_numbers_out_first_changes_no_shape():
    random = Random(0)
    tokens = [*"019afxZ_-.:/@( )é語", "::", "42", "Jun ", "http://", "(A.java:", "\n\t", "C:\\"]
    lines = ["".join(random.choices(tokens, k=random.randint(0, 12))) for _ in range(50_000)]
    assert shapes_of(without_numbers(lines)) == shapes_of(lines)
    assert without_numbers(["ssh2 took 12.5 ms for 9f3ac0"]) == ["ssh2 took 0.0 ms for 0"]
