"""The source against a stand-in, whose clock and faults the tests control."""

import base64
import json
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from prometheus_servers import NOON, StandIn, failure, level, wait_for

from stream_cluster import Detector, Engine, OnlineKMeans
from stream_cluster.common import outage
from stream_cluster.errors import RunError, UsageError
from stream_cluster.sources.prometheus import pages
from stream_cluster.sources.prometheus import server as client

SECRET = "c0rrect/h@rse?"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pages, "_SECONDS_BETWEEN_TRIES", 0.01)
    monkeypatch.setattr(pages, "_SECONDS_BETWEEN_LOOKS", 0.01)
    with StandIn() as server:
        yield server


def engine(model=None, steps=40, **options):
    options = {"from_": NOON - steps * 60, "until_end": True, "time": "time"} | options
    return Engine(model or OnlineKMeans(1), features="value", keep="host,value", **options)


def read(address, **options):
    verdicts = engine(**options).stream(address)
    return [(one.position, one.time, one.fields["host"], one.fields["value"]) for one in verdicts]


def expected(steps=40, hosts="abc", without=()):
    times = [at for at in range(NOON - steps * 60, NOON + 1, 60) if at not in without]
    samples = [(at, host, level(host, at)) for at in times for host in hosts]
    return [(number, *sample) for number, sample in enumerate(samples)]


@contextmanager
def running(engine, address):
    thread = threading.Thread(target=engine.run, args=(address,))
    thread.start()
    try:
        yield
    finally:
        engine.stop()
        thread.join()


def test_samples_come_by_time_and_series_on_a_fixed_grid(server):
    assert read(server.address, from_=NOON - 40 * 60 - 17) == expected()


@pytest.mark.parametrize(
    "refusal",
    [
        failure(422, "query processing would load too many samples into memory"),
        failure(400, "the query time range exceeds the limit"),
        failure(503, "query timed out in expression evaluation", "timeout"),
        (504, "<html>Gateway Timeout</html>"),
    ],
)
def test_a_range_that_is_too_much_for_the_server_is_cut(server, refusal):
    server.fault = lambda first, last: refusal if last - first > 400 else None
    assert read(server.address) == expected()


def test_an_answer_that_is_too_large_is_cut_or_refused(server, monkeypatch):
    monkeypatch.setattr(client, "MOST_BYTES", 2000)
    assert read(server.address) == expected()
    server.hosts = list(map(str, range(100)))
    with pytest.raises(UsageError, match="over the limit"):
        read(server.address)


def test_by_default_it_goes_back_further_than_one_query_may(server):
    server.hosts, server.value = ["a"], lambda host, at: at % 7
    assert engine(from_=None).run(server.address).events == 12_001
    assert max(int(one["end"]) - int(one["start"]) for one in server.requests) < 11_000 * 60


@pytest.mark.parametrize(("delay", "last"), [("", NOON - 60), ("&delay=0", NOON)])
def test_it_stays_behind_the_servers_present(server, delay, last):
    server.now = NOON + 20
    assert read(server.address + delay)[-1][1] == last


def test_it_resumes_within_a_step_even_if_a_series_has_joined(server, tmp_path):
    first = read(server.address, state=tmp_path, limit=32, batch_size=7)
    server.hosts.append("A")
    rest = read(server.address, state=tmp_path, from_="latest")
    assert first == expected()[:32]
    assert rest[0] == expected()[32]
    assert [sample[1:] for sample in rest[1:]] == [one[1:] for one in expected(29, "Aabc")]


def test_a_state_refuses_another_query_step_or_input(server, tmp_path):
    read(server.address, state=tmp_path)
    for other in (f"{server.address}*2", f"{server.address}&step=5m"):
        with pytest.raises(UsageError, match="has read the query load with step=60s"):
            read(other, state=tmp_path)
    with pytest.raises(UsageError, match="no longer the input"):
        read([{"value": 1}], state=tmp_path, from_=None, until_end=False)


def test_two_passes(server):
    assert read(server.address, two_pass=True) == expected()


def test_steps_at_which_series_clash_are_skipped_aloud(server, caplog):
    clashes = (NOON - 600, NOON - 540)
    refusal = failure(422, "found duplicate series for the match group")
    server.fault = lambda first, last: refusal if first <= NOON - 540 <= last + 60 else None
    assert read(server.address) == expected(without=clashes)
    assert caplog.text.count("Skipping steps from 2023-11-15T11:50:00") == 1


def test_labels_too_long_for_a_record_stop_nothing(server):
    server.hosts += ["x" * 20_000, "y" * 20_000]
    run = engine(Detector())
    assert run.run(server.address).events == 41 * 5


@pytest.mark.parametrize(
    "fault", [(0, ""), (503, "starting"), (429, ""), (404, "no route"), (200, '{"status":"succ')]
)
def test_an_outage_is_waited_out_aloud(server, caplog, fault):
    server.fault = lambda first, last: fault if 1 < len(server.requests) < 5 else None
    assert read(server.address) == expected()
    assert caplog.text.count(f"Cannot reach prometheus://{server.place}") == 1


def test_a_run_that_is_to_end_gives_up(server, monkeypatch):
    monkeypatch.setattr(outage, "OUTAGE_SECONDS", 0.05)
    server.fault = lambda first, last: (503, "")
    with pytest.raises(RunError, match="no answer"):
        read(server.address)


@pytest.mark.parametrize("answered", [0, 1])
def test_a_run_can_be_stopped_while_the_server_hangs(server, answered):
    woken = threading.Event()
    server.fault = lambda *_: len(server.requests) > answered and woken.wait() and None
    with running(run := engine(until_end=False), server.address):
        wait_for(lambda: len(server.requests) > answered)
    woken.set()
    assert run.reports.overall().events == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(400, "1:5: parse error: unclosed left parenthesis"), "unclosed left"),
        ((401, "Unauthorized"), "Check the login"),
        ((404, "404 page not found"), "path prefix"),
        ((302, ""), "HTTP 302"),
        ((200, "<html>"), "not as Prometheus"),
    ],
)
def test_a_refusal_is_a_clear_error(server, fault, message):
    server.fault = lambda first, last: fault
    with pytest.raises(UsageError, match=message) as raised:
        read(server.address.replace("//", f"//me:{SECRET}@"))
    assert "rrect" not in str(raised.value)
    assert len(server.requests) == 1


QUERY = 'sum by (a) (rate(x{a=~".+", b="me@c&step=d#e?f=g"}[5m])) + 1 % 60'


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((spell(QUERY), QUERY) for spell in (str, quote, quote_plus)),
        *((typed, typed) for typed in ("a+b", "hour()%24", "time()%3600", "(a%20)+b%257")),
        *((spell("a % 20"), "a % 20") for spell in (quote, quote_plus)),
        ("a%20+%20b", "a + b"),
        ("a+or+b", "a or b"),
        ("sum+by(job)(up)", "sum by(job)(up)"),
        ("rate(a[5m])+rate(b[5m])", "rate(a[5m])+rate(b[5m])"),
        ("x{a='start()&é'}", "x{a='start()&é'}"),
    ],
)
def test_promql_may_be_typed_or_encoded(server, typed, meant):
    server.fault = lambda first, last: failure(400, "enough")
    with pytest.raises(UsageError, match="enough"):
        read(f"prometheus://{server.place}/under/?query={typed}&step=2m")
    asked = server.requests[0]
    assert (asked["query"], asked["step"]) == (meant, "120")
    assert asked["path"] == "/under/api/v1/query_range"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "looks like"),
        ("?query=", "looks like"),
        ("99999?query=up", "looks like"),
        ("?query=up&setp=1m", "takes query, step and delay"),
        ("?query=up&query=down", "each once"),
        ("?query=up&step=1.5s", "whole seconds"),
        ("?query=up&step=0", "whole seconds"),
        ("?query=up @ end()", "asked in pieces"),
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(server, rest, message):
    with pytest.raises(UsageError, match=message) as raised:
        read(f"prometheus://me:{SECRET}@{server.place}{rest}")
    assert "rrect" not in str(raised.value)


def test_options_for_topics_are_refused(server):
    with pytest.raises(UsageError, match="--group is for a kafka"):
        read(server.address, group="g")


@pytest.mark.parametrize(
    ("login", "header"),
    [
        (f"me:{SECRET}", "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()),
        (f"me:{quote_plus(SECRET)}", "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()),
        ("t0ken==", "Bearer t0ken=="),
    ],
)
def test_logins(server, login, header):
    read(server.address.replace("//", f"//{login}@"), steps=2)
    assert {request["login"] for request in server.requests} == {header}


@pytest.mark.slow
def test_commands_take_it_from_a_config_file_and_never_show_the_login(server, tmp_path):
    address = server.address.replace("//", f"//me:{SECRET}@")
    config = f"source = '{address}'\nfrom = {NOON - 6000}\nuntil-end = true\nstate = 'state'"
    (tmp_path / "c.toml").write_text(config)
    said = ""
    for words in (
        ["watch", "--config", "c.toml"],
        ["inspect", "state", "--html", "state.html"],
        ["tune", address, "--from", str(NOON - 6000), "--html", "tune.html"],
    ):
        command = [sys.executable, "-m", "stream_cluster", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        said += done.stdout + done.stderr
    assert "303 events" in said
    assert f"kmeans '{server.address}'" in said
    for path in tmp_path.rglob("*"):
        if zipfile.is_zipfile(path):
            said += zipfile.ZipFile(path).read("state.json").decode()
        elif path.suffix == ".html":
            said += path.read_text()
    assert "rrect" not in said
    assert "rse?" not in said


@pytest.mark.slow
@pytest.mark.parametrize("first_run_reads", [None, 1500, 3003])
def test_history_pages_only_for_what_is_still_open(server, tmp_path, monkeypatch, first_run_reads):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "alerts")
    from webhooks import Hook

    def value(host, at):
        began = {"a": NOON - 501 * 60, "b": NOON - 120, "c": NOON + 60}[host]
        return level(host, at) + 900 * (began <= at < began + 300)

    def keys(lines):
        return [line["key"] for line in lines if line["status"] == "open"]

    server.value, incidents = value, tmp_path / "incidents.jsonl"
    with Hook() as hook:
        options = {"notify": hook.url, "incidents": incidents, "state": tmp_path / "state"}
        options |= {"steps": 1000, "until_end": False, "key": "host"}
        if first_run_reads:
            engine(Detector(), limit=first_run_reads, **options).run(server.address)
            assert hook.taken == []
        with running(engine(Detector(), **options), server.address):
            wait_for(lambda: hook.taken)
            assert keys(hook.taken) == ["b"]
            # Its clock is known only from its answers, so ours has to move too.
            later = client.time.time() + 120
            server.now += 120
            monkeypatch.setattr(client, "time", type("Clock", (), {"time": lambda: later}))
            wait_for(lambda: len(hook.taken) > 1)
        assert keys(hook.taken) == ["b", "c"]
    assert keys(map(json.loads, incidents.read_text().splitlines())) == ["a", "b", "c"]
