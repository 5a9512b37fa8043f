"""What `watch` pages for in a log: a new pattern, a flood and a stop, but never a name."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from paging import START, Pager, having, incidents, minute_of

from stream_cluster import Detector, Engine, Patterns, load

USUAL = ["INFO served /item/{} in 12 ms", "INFO cache {} has 40 keys", "WARN job {} was put off"]
BEAT = "INFO heartbeat {} sent to the leader"


def words(count, seed=0, letters="ghijklmnopqrstuvwxyz", length=7):
    return list(map("".join, np.random.default_rng(seed).choice(list(letters), (count, length))))


def log(messages, **fields):
    """A line a second."""
    return timed(np.arange(len(messages), dtype=float), messages, **fields)


def timed(seconds, messages, **fields):
    times = pl.from_epoch(pl.Series((1000 * (START + seconds)).astype(np.int64)), "ms")
    return pl.DataFrame({"time": times, "message": messages, **fields})


def usual(count, planted=None):
    return [(planted or {}).get(n, USUAL[n % 3].format(n)) for n in range(count)]


def many_kinds(count, seed=0):
    """A new kind in every 25 lines."""
    random, parts = np.random.default_rng(seed), iter(words(count, seed))
    kinds = [" ".join(["INFO", *(next(parts) for _ in range(4))]) for _ in range(count // 25 + 1)]
    return [kinds[n // 25 if n % 25 == 0 else random.integers(n // 25 + 1)] for n in range(count)]


def arrivals(rates, minutes, spells=(), seed=0):
    """Each kind comes at random, so many times a minute. A spell is (kinds, from, to, factor)."""
    random, parts = np.random.default_rng(seed), []
    for kind, rate in rates.items():
        paces = np.full(minutes, float(rate))
        for kinds, start, stop, factor in spells:
            paces[start:stop] *= factor if kind in kinds else 1
        starts = np.arange(minutes).repeat(random.poisson(paces))
        seconds = 60 * (starts + random.random(len(starts)))
        parts.append(timed(seconds, [kind.format(n) for n in range(len(seconds))]))
    return pl.concat(parts).sort("time")


def told(source, **options):
    """The alerts other than `resolved`."""
    return [line for line in incidents(source, **options) if line["status"] != "resolved"]


def positions(source, **options):
    return [line["position"] for line in told(source, **options)]


# Names and ids


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    "line",
    [
        "[main] shop.web.Handler INFO login accepted for {}",
        "{} signed in",
        "ERROR Failed password for {} from 10.0.0.7",
        "level=info user={0} action=login home=/home/{0} owner={0}",
        "INFO greeted {}",
    ],
)
@pytest.mark.parametrize("first_new", [0, 1500])
def test_a_new_name_is_no_news_and_an_error_after_it_is(line, first_new):
    names = ["root"] * first_new + ["mildred", *words(2999 - first_new)]
    names[first_new] = "mildred" if "for {}" in line else "o'neil"
    messages = [line.format(name) for name in names]
    messages[2500] = "[main] shop.web.Handler ERROR payment gateway unreachable"
    assert positions(log(messages)) == [2500]


def test_quoted_values_are_no_news():
    wanted = {1000: "red running shoes", 1500: "a tin of paint"}
    assert positions(log([f"ERROR no product '{wanted.get(n, 'hat')}'" for n in range(1600)])) == []


def test_names_that_come_one_by_one_are_no_news():
    names = {1000: "Ann Lee", 2000: "bob", 3000: "Žofia", 4000: "web-a.example"}
    names |= {1500: "warner", 2500: "mary ann", 3500: "sterling"}
    messages = [
        f"INFO opened a session for {names.get(n, 'root')} on port {n}" for n in range(4500)
    ]
    assert positions(log(messages)) == []


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("line", ["INFO request {} done", "trace={}", "INFO {}"])
def test_hexadecimal_ids_are_no_news_even_without_a_digit(line):
    ids = words(6000, letters="0123456789abcdef", length=8)
    ids[2000], ids[3000], ids[4000] = "deadbeef", "abcfaded", "a1bcdefa"
    assert positions(log(list(map(line.format, ids)))) == []


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("known", "new"),
    [
        ("INFO link eth0 is up", "INFO link eth0 is down"),
        ("INFO connection 7 opened", "INFO connection 7 closed"),
        ("INFO user created", "INFO user deleted"),
        ("INFO the replica is ready", "INFO the replica is not ready"),
        ("INFO sync with peer 7 ended", "SEVERE sync with peer 7 ended"),
        ("a.b.Main INFO idle", "a.b.Main INFO reboot"),
    ],
)
def test_another_state_is_not_taken_for_a_name(known, new):
    assert positions(log([known] * 1200 + [new])) == [1200]


# Grave lines


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("line", "pages"),
    [
        ("FATAL kernel panic", True),
        ("Kernel panic - not syncing: attempted to kill init", True),
        ("panic: runtime fault, index out of range", True),
        ("[core:error] [pid 7] child exited", True),
        ("E0102 15:04:05.1 7 sync.go:12] lease is gone", True),
        ('level=error msg="lease is gone"', True),
        ("RAS KERNEL FATAL data storage interrupt", True),
        ("INFO will retry after ERROR 7", False),
        ("a non-fatal hiccup in panic.go", False),
        ("WARN the queue is rather long", False),
        ("corrected 7 parity errors, ERROR_COUNT=7", False),
    ],
)
def test_among_many_kinds_only_a_grave_one_pages(line, pages):
    assert positions(log([*many_kinds(1500), line])) == [1500] * pages


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("features", [[], ["words(message)"]])
@pytest.mark.parametrize(
    ("name", "mild", "grave"), [("level", "info", "error"), ("severity", 6, 2), ("level", 30, 50)]
)
def test_a_field_may_give_the_level(name, mild, grave, features):
    messages, levels = many_kinds(1500), [mild] * 1500
    for n in range(10, 1500, 100):  # So the level itself is no news.
        messages[n], levels[n] = "could not reach the printer", grave
    messages[1234], levels[1234] = "the ledger does not balance", grave
    frame = log([one.removeprefix("INFO ") for one in messages], **{name: levels})
    assert positions(frame, features=features) == [1234]


def test_a_known_message_at_a_graver_level_is_new():
    messages = ["no answer" if n % 50 == 0 else f"request {n} ended" for n in range(1500)]
    levels = ["error" if n % 50 == 0 or n == 1234 else "info" for n in range(1500)]
    (page,) = told(log(messages, level=levels))
    assert page["text"].startswith('message is "request 1234 ended" at level error, which is new')


def test_a_syslog_priority_gives_the_level(tmp_path):
    lines = [(11 if n % 100 == 10 else 14, one[5:]) for n, one in enumerate(many_kinds(1500))]
    lines = [(code, "no paper" if code == 11 else text) for code, text in lines]
    lines[1234] = 11, "the ledger does not balance"
    (tmp_path / "syslog").write_text(
        "".join(
            f"<{code}>Jan  4 10:{n // 60:02}:{n % 60:02} web app[7]: {text}\n"
            for n, (code, text) in enumerate(lines)
        )
    )
    assert positions(tmp_path / "syslog") == [1234]


def test_errors_that_were_there_from_the_start_are_no_news():
    planted = dict.fromkeys(range(120, 3000, 150), "ERROR could not reach the printer")
    assert positions(log([planted.get(n, one) for n, one in enumerate(many_kinds(3000))])) == []


@pytest.mark.slow
def test_every_new_kind_is_listed(tmp_path):
    messages = many_kinds(1500)
    log(messages).write_csv(tmp_path / "log.csv")
    command = [sys.executable, "-m", "stream_cluster", "watch", "log.csv", "--reports", "reports"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    report = json.loads((tmp_path / "reports").read_text().splitlines()[-1])
    listed = [
        (one["description"], one["size"], one["first_seen"]) for one in report["new_patterns"]
    ]
    assert listed == [
        (messages[n], messages.count(messages[n]), START + n) for n in range(500, 1500, 25)
    ]
    assert all(one in shown.stdout + shown.stderr for one, _, _ in listed)
    assert report["anomalies"] == 0


# Floods and stops


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("rates", "flooding"),
    [
        ((20, 10, 5, 5), [BEAT]),
        ((20, 10, 5, 1), [*USUAL, BEAT]),
        ((100, 50, 5, 1), [BEAT]),  # Its lines are further apart than an incident waits.
        ((0.5, 0.3, 0.1, 0.1), [*USUAL, BEAT]),
    ],
)
def test_a_flood_is_one_page_that_names_its_pattern(rates, flooding, seed):
    rates = dict(zip([*USUAL, BEAT], rates, strict=True))
    start = 120 if sum(rates.values()) > 5 else 1200
    frame = arrivals(rates, start + 100, [(flooding, start, start + 10, 20)], seed)
    page, end = [line for line in incidents(frame) if minute_of(line) > start / 2]
    assert start <= minute_of(page) < start + 6 and minute_of(end) >= start + 10
    assert (page["status"], end["outcome"]) == ("open", "recovered")
    named = flooding[0].replace("/item/{}", "{}").split("{}")[0]
    assert page["text"].startswith(f'message is flooded with "{named}<*>')


@pytest.mark.parametrize("hosts", [1, 3])
def test_the_calm_after_a_flood_is_no_silence_but_a_later_pause_is(hosts):
    frame = arrivals({BEAT: 10 * hosts}, 130, [([BEAT], 60, 70, 40), ([BEAT], 100, 110, 0)])
    frame = frame.with_columns(host=np.random.default_rng(0).integers(hosts, size=len(frame)))
    silences = [one for one in told(frame, key="host") if "no events" in one["text"]]
    assert [minute_of(one) // 10 for one in silences] == [10]


@pytest.mark.slow
def test_a_flood_pages_twice_and_is_then_a_habit():
    spells = [([BEAT], start, start + 5, 30) for start in range(100, 600, 100)]
    pages = told(arrivals({USUAL[0]: 10, BEAT: 5}, 600, spells))
    assert [minute_of(page) // 10 for page in pages] == [10, 20]


@pytest.mark.parametrize(
    ("factor", "words"), [(10, "is still flooded with"), (0, "still has no")], ids=["flood", "stop"]
)
def test_a_change_of_pace_that_stays_is_settled(factor, words):
    _, end = incidents(arrivals({USUAL[0]: 10, BEAT: 5}, 200, [([BEAT], 100, 200, factor)]))
    assert end["outcome"] == "settled" and 160 <= minute_of(end) < 180
    assert end["text"].startswith(f'message {words} "INFO heartbeat <*> sent to the leader"')


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("options", [{}, {"quiet_for": "1m"}, {"flagged_for": "5m"}])
def test_a_pattern_that_stops_pages_until_it_is_back(options):
    frame = arrivals({USUAL[0]: 30, BEAT: 10}, 150, [([BEAT], 100, 130, 0)])
    page, end = incidents(frame, **options)
    assert page["text"].startswith('message has had no "INFO heartbeat <*> sent to the leader" for')
    assert 100 < minute_of(page) < 120 and 129 < minute_of(end) < 133
    assert end["outcome"] == "recovered"


def test_a_pause_of_the_whole_log_is_only_a_silence():
    lines = incidents(arrivals({USUAL[0]: 30, BEAT: 10}, 150, [([USUAL[0], BEAT], 80, 120, 0)]))
    assert [line["text"][:13] for line in having("open", lines)] == ["no events for"]


@pytest.mark.slow
def test_a_log_that_swells_by_day_is_quiet():
    rates = {
        f"INFO {a} {b} {{}}": 3 / (n + 1)
        for n, (a, b) in enumerate(zip(words(30), words(30, 1), strict=True))
    }
    days = [(rates, at, at + 10, 1.1 - np.cos(at * np.pi / 720)) for at in range(0, 4320, 10)]
    assert [one["text"] for one in told(arrivals(rates, 4320, days)) if one["position"] > 500] == []


def test_without_times_a_rush_of_errors_pages_each_time():
    messages = usual(6000, {100: "ERROR no answer from the database"})
    messages[2000:2020] = messages[4000:4020] = [messages[100]] * 20
    pages = told(pl.DataFrame({"message": messages}))
    assert [page["position"] // 100 for page in pages if page["position"] > 500] == [20, 40]


# Keys, batches and restarts


def test_each_key_is_held_against_its_own_past():
    messages = ["INFO sold item 7", "INFO packed 7 boxes for the van"] * 1500
    messages[2001] = messages[0]
    (page,) = told(log(messages, app=["shop", "depot"] * 1500), key="app")
    assert (page["position"], page["key"]) == (2001, "depot")


@pytest.mark.slow
def test_in_a_fleet_a_routine_error_is_no_news_but_an_outage_is():
    messages = usual(9000, dict.fromkeys(range(7, 9000, 101), "ERROR could not reach the printer"))
    messages[8000:8009] = ["ERROR the database has gone away"] * 9
    pods = [f"pod-{n % 10 + n // 500}" for n in range(9000)]
    pods[8500], messages[8500] = "newborn", "FATAL no configuration"
    pages = [page for page in told(log(messages, pod=pods), key="pod") if "is new" in page["text"]]
    assert [page["position"] for page in pages] == [*range(8000, 8009), 8500]


def eventful():
    spells = [([BEAT], 40, 44, 20), ([USUAL[1]], 50, 70, 0)]
    frame = arrivals({USUAL[0]: 20, USUAL[1]: 30, BEAT: 6}, 80, spells)
    planted = {900 + 7 * n: f"hello {name}" for n, name in enumerate(words(12))}
    planted |= {1500 + 9 * n: f"ERROR lost {name} and {name}s" for n, name in enumerate(words(12))}
    messages = [planted.get(n, one) for n, one in enumerate(frame["message"])]
    messages[100::97] = [None] * len(messages[100::97])
    return frame.with_columns(
        message=pl.Series(messages), host=pl.int_range(len(frame)) % 2, took=pl.lit(5.0)
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"key": "host"}, {"key": "host", "quiet_for": "20s"}])
def test_batches_and_restarts_change_nothing(options, tmp_path):
    eventful().write_ndjson(source := tmp_path / "log.jsonl")
    options |= {"features": ["words(message)", "took"]}
    whole = incidents(source, output=tmp_path / "whole.jsonl", **options)
    causes = {one["cause"] for line in whole for one in line["features"] if "cause" in one}
    assert causes == {"new", "flood", "stopped"}
    options |= {"output": tmp_path / "parts.jsonl", "state": tmp_path / "state", "batch_size": 37}
    parts = [
        line
        for limit in (905, 1550, 2400, 3700, None)
        for line in incidents(source, limit=limit, **options)
    ]
    assert parts == whole
    assert (tmp_path / "parts.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


@pytest.mark.slow
def test_patterns_that_merge_and_are_dropped_and_keys_that_go_change_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(Patterns, "most_clusters", 40)
    random, parts = np.random.default_rng(0), [*words(25), "ERROR", "7", "closed"]
    messages = [" ".join(random.choice(parts, random.integers(1, 5))) for _ in range(2500)]
    frame = log(messages, host=np.arange(2500) // 300 + random.integers(3, size=2500))
    options = {"key": "host", "forget_keys_after": "100s", "features": ["words(message)"]}
    found = []
    for size in (7, 2500):
        pager = Pager()
        engine = Engine(Detector(), observers=[pager], batch_size=size, **options)
        engine.run(frame)
        found.append((pager.lines, engine.reports.patterns))
    assert found[0] == found[1] and found[0][0] and len(found[0][1]) <= 40


@pytest.mark.parametrize("freeze", [False, True])
def test_a_saved_detector_takes_its_patterns_along(freeze, tmp_path):
    model = Detector()
    Engine(model).run(log([*usual(1000), "INFO opened a session for root"]))
    model.save(tmp_path / "model.zip")
    later = log(usual(300, {5: "INFO opened a session for bob", 200: "ERROR the disk is full"}))
    pager = Pager()
    Engine(load(tmp_path / "model.zip"), observers=[pager], freeze=freeze).run(later)
    assert [line["position"] for line in having("open", pager.lines)] == [200]
