"""`--serve`, over real sockets."""

import json
import socket
import urllib.error
import urllib.request
from itertools import islice
from urllib.parse import quote_plus, urlsplit

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from served import blobs, eventually, messages, served

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.dashboard.backlog import Backlog
from stream_cluster.engine import Observer
from stream_cluster.errors import UsageError


def samples(run):
    families = text_string_to_metric_families(run.get("metrics")[1])
    return [sample for family in families for sample in family.samples]


def first_view(run, query="view="):
    with run.open(f"events?{query}") as response:
        return next(m["data"] for m in messages(response) if m["event"] == "view")


def test_the_feed_has_the_lines_that_the_files_have(tmp_path):
    files = {name: tmp_path / name for name in ("reports", "anomalies", "changes")}
    with served(IncrementalDBSCAN(0.8), report_every=1500, **files) as run:
        response = run.open("events")
        run.frames.put(blobs(3000))
    assert response.headers.get_content_type() == "text/event-stream"
    fed = list(messages(response))
    for event, name in (("report", "reports"), ("anomaly", "anomalies"), ("change", "changes")):
        lines = [json.loads(line) for line in files[name].read_text().splitlines()]
        assert lines and [m["data"] for m in fed if m["event"] == event] == lines


def test_a_client_that_returns_goes_on_after_its_last_id():
    with served(OnlineKMeans(3)) as run:
        run.frames.put(blobs(3000))
        run.report_at(3000)
        with run.open("events") as response:
            first, second = islice(messages(response), 2)
        with run.open("events", **{"Last-Event-ID": first["id"]}) as response:
            assert next(messages(response)) == second


def test_report_health_and_metrics(tmp_path):
    with served(OnlineKMeans(3), features="x,y", state=tmp_path, snapshot_every=1000) as run:
        assert run.get("healthz") == (200, "ok\n")
        assert run.get("report")[0] == 503
        run.frames.put(blobs(2000))
        run.frames.put({"x": "oops", "y": 1})
        run.frames.put(blobs(100))
        report = run.report_at(2100)
        assert report["sse"] == run.engine.model.report().sse
        eventually(lambda: "snapshot_age_seconds" in run.get("metrics")[1])
        values = {s.name.removeprefix("stream_cluster_"): s.value for s in samples(run)}
    assert values["events_total"] == 2100
    assert (values["rejected_total"], values["late_total"], values["clusters"]) == (1, 0, 3)
    assert (values["sse"], values["anomalies_total"]) == (report["sse"], report["anomalies"])
    assert values["batch_seconds_count"] >= 3


def test_keys_add_no_series_and_any_of_them_can_be_picked():
    frame = blobs(6000).with_columns(site=pl.format("s{}", pl.int_range(6000) % 300))
    with served(OnlineKMeans(2), key="site") as run:
        run.frames.put(frame)
        run.report_at(6000)
        assert {label for sample in samples(run) for label in sample.labels} == {"le"}
        assert run.report_at(20, "report?key=s299")["key"] == "s299"
        assert run.get("report?key=nobody")[0] == 404
        assert first_view(run, "view=&key=s299")["overview"]["key_count"] == 300
        run.frames.put(frame)
        run.report_at(12_000)
        points = first_view(run, "view=&key=s299")["view"]["points"]
    assert points["columns"]["0"] == frame.filter(site="s299")["x"].to_list()


def test_the_first_request_on_many_keys_waits_for_a_fresh_report():
    frame = blobs(3000).with_columns(site=pl.format("s{}", pl.int_range(3000) % 150))
    with served(OnlineKMeans(2), key="site") as run:
        run.frames.put(frame)
        eventually(lambda: first_view(run, "view=")["overview"]["report"]["events"] == 3000)
        status, text = run.get("report")
    assert status == 200 and json.loads(text)["events"] == 3000


def test_the_projection_holds_still_and_any_two_features_can_be_asked_for():
    frame = blobs(900, names="abcde")
    with served(OnlineKMeans(3)) as run:
        run.frames.put(frame)
        run.report_at(900)
        before = first_view(run, "view=3,4")["view"]["points"]["columns"]
        run.frames.put(frame.with_columns(pl.col("c") * 50))
        run.report_at(1800)
        after = first_view(run)["view"]["points"]["columns"]
    assert before["4"] == frame["e"].to_list()
    assert np.var(before["first"]) > 0.9 * frame.to_numpy().var(axis=0).sum()
    np.testing.assert_allclose(after["first"][:900], before["first"], atol=1e-9)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("model", [OnlineKMeans("auto"), IncrementalDBSCAN(0.6, window=700)])
def test_being_watched_changes_no_verdict(model, tmp_path):
    frame = blobs(4000)
    Engine(model.clone(), output=tmp_path / "alone").run(frame)
    with served(model.clone(), output=tmp_path / "watched") as run:
        for part in range(2):
            run.frames.put(frame[2000 * part : 2000 * (part + 1)])
            run.report_at(2000 * (part + 1))
            assert first_view(run)["view"]["points"]["labels"]
    assert (tmp_path / "watched").read_bytes() == (tmp_path / "alone").read_bytes()


@pytest.mark.slow
def test_a_stalled_client_holds_up_neither_the_stream_nor_its_end():
    frame = blobs(20_000).with_columns(note=pl.lit("n" * 10_000))
    with socket.socket() as stalled, served(OnlineKMeans(3, alert_rate=0.05)) as run:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", urlsplit(run.engine.url).port))
        stalled.sendall(b"GET /events?view= HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"
        for part in (1, 2):
            run.frames.put(frame)
            run.report_at(20_000 * part)
    assert run.engine.reports.tally.events == 40_000


def test_a_reader_that_falls_behind_is_told_what_it_missed():
    backlog, cursor, text = Backlog(), 0, b""
    backlog.publish("anomaly", [{"record": "r" * 100_000}] * 1000)
    while (read := backlog.read(cursor))[0]:
        text, cursor = text + read[0], read[1]
    skipped, *kept = messages(text.splitlines(keepends=True))
    assert len(text) < 9_000_000
    assert skipped["data"]["messages"] + len(kept) == 1000


def test_clients_are_limited_and_one_that_leaves_frees_its_place():
    with served(OnlineKMeans(1)) as run:
        clients = [run.open("events") for _ in range(33)]
        assert [client.status for client in clients] == [200] * 32 + [503]
        clients[0].close()
        eventually(lambda: run.open("events").status == 200)


def test_it_is_read_only_and_refuses_foreign_hosts():
    with served(OnlineKMeans(1)) as run:
        for path in ("", "events", "report", "metrics"):
            for host in ("evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example"):
                assert run.get(path, Host=host)[0] == 403
        for host in ("localhost:9000", "LOCALHOST", "[::1]:80", "[::1]", "127.0.0.1"):
            assert run.get("", Host=host)[0] == 200
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="405"):
            opener.open(run.engine.url + "report", data=b"{}")


def test_a_token_guards_all_but_the_health_check(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("STREAM_CLUSTER_TOKEN", "sesame")
    caplog.set_level("INFO")
    with served(OnlineKMeans(1), state=tmp_path) as run:
        run.frames.put(blobs(10))
        for path in ("", "events", "report", "metrics", "?token=wrong", "?token=%C3%A9"):
            assert run.get(path)[0] == 401
        assert run.get("healthz")[0] == run.get("metrics", Authorization="Bearer sesame")[0] == 200
        status, page = run.get("?token=sesame")
    assert status == 200 and "sesame" not in page + caplog.text
    assert b"sesame" not in (tmp_path / "snapshot.zip").read_bytes()


@pytest.mark.parametrize("token", ["a+b/c==", "50%25+x", "a&b+c", "a b"])
def test_a_token_works_pasted_or_escaped(token):
    with served(OnlineKMeans(1), serve_token=token) as run:
        for spelled in (token.replace(" ", "%20"), quote_plus(token)):
            assert run.get(f"metrics?view=&token={spelled}")[0] == 200
            assert run.get(f"metrics?token={spelled}x")[0] == 401


def test_a_page_on_very_many_keys_builds_no_model_for_them():
    class Built(Observer):
        reads_labels = False

        def progressed(self, status):
            self.count = len(status.state.models.by_key.grown)

    frame, built = blobs(30_000).with_columns(site=pl.int_range(30_000)), Built()
    with served(OnlineKMeans(1), key="site", features=["x", "y"], observers=[built]) as run:
        run.frames.put(frame)
        eventually(lambda: first_view(run)["overview"]["key_count"] == 30_000)
        assert len(first_view(run, "view=&search=299")["overview"]["keys"]) > 100
        assert built.count <= 200
        assert run.report_at(30_000)


def test_a_served_run_can_be_stopped_in_its_first_pass():
    class Stopper(Observer):
        def progressed(self, status):
            engine.stop()

    engine = Engine(OnlineKMeans(1), serve=0, two_pass=True, batch_size=100, observers=[Stopper()])
    assert engine.run(blobs(1000)).events == 100


def unread():
    raise AssertionError("the source was read")
    yield


def test_another_address_needs_a_token(monkeypatch):
    monkeypatch.delenv("STREAM_CLUSTER_TOKEN", raising=False)
    with pytest.raises(UsageError, match="needs a token"):
        Engine(OnlineKMeans(1), serve="0.0.0.0:8050").run(unread())


def test_a_port_in_use_is_refused_before_any_event(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (tmp_path / "run.toml").write_text(f"serve = {port}")
        with pytest.raises(UsageError, match=f"port {port} .* in use"):
            Engine(OnlineKMeans(1), config=tmp_path / "run.toml").run(unread())


@pytest.mark.parametrize("address", ["web", "70000", "localhost:", "-1", "localhost:http", True])
def test_an_address_without_a_port_is_refused(address):
    with pytest.raises(UsageError, match=r"\[HOST:\]PORT"):
        Engine(OnlineKMeans(1), serve=address)
