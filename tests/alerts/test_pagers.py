"""Pagers and chats that Apprise knows, against a mock of each service on loopback.

Every request that Apprise makes is sent to the mock, whatever host it names.
"""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import polars as pl
import pytest
import requests
from paging import fleet, having, incidents

from stream_cluster.errors import RunError

pytestmark = pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")

KEY = "a" * 32


class Service(ThreadingHTTPServer):
    """Keeps each request's path and body. `refuses` picks those that get a 403."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.refuses = [], lambda body: False


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        is_refused = self.server.refuses(body)
        if not is_refused:
            self.server.calls.append((self.path, body))
        answer = json.dumps({"requestId": "r", "ok": True, "result": {}}).encode()
        self.send_response(403 if is_refused else 200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    import apprise

    def to_the_mock(session, request, **options):
        parts = urlsplit(request.url)
        request.url = f"http://127.0.0.1:{server.server_port}{parts.path}?{parts.query}"
        return send(session, request, **options | {"proxies": {}})

    def no_webhook(*_):
        raise AssertionError("it was sent as a plain webhook")

    with Service() as server:
        send = requests.Session.send
        monkeypatch.setattr(requests.Session, "send", to_the_mock)
        monkeypatch.setattr("stream_cluster.alerts.webhook.Endpoint.call", no_webhook)
        monkeypatch.setattr(apprise.NotifyBase, "throttle", lambda *_, **__: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def outage(hosts):
    """All spike together, and the first then dips."""
    frame = fleet(hosts, 200)
    latency = np.random.default_rng(0).uniform(95, 105, len(frame))
    latency[100 * hosts : 101 * hosts], latency[120 * hosts] = 900, 1
    return frame.with_columns(latency=latency)


def pagerduty(path, body):
    return body["dedup_key"], body["event_action"] == "resolve"


def opsgenie(path, body):
    if "alias" in body:
        return body["alias"], False
    *_, alias, action = urlsplit(path).path.split("/")
    assert urlsplit(path).query == "identifierType=alias"
    return alias, action == "close"


def splunk(path, body):
    assert body["message_type"] in ("CRITICAL", "RECOVERY")
    return body["entity_id"], body["message_type"] == "RECOVERY"


def ilert(path, body):
    return body["alertKey"], body["eventType"] == "RESOLVE"


def signl4(path, body):
    return body["X-S4-ExternalID"], body.get("X-S4-Status") == "resolved"


def pagertree(path, body):
    return body["id"], body["event_type"] == "resolve"


PAGERS = {
    f"pagerduty://{KEY}@{KEY}": pagerduty,
    f"opsgenie://{KEY}/@ann/#ops?entity=shop": opsgenie,
    f"jira://{KEY}": opsgenie,
    f"splunk://route@{KEY}": splunk,
    f"ilert://{KEY}": ilert,
    f"signl4://{KEY}": signl4,
    f"pagertree://int_{KEY[:11]}": pagertree,
}


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("address", PAGERS, ids=lambda address: address.partition(":")[0])
def test_each_incident_of_a_storm_opens_once_and_closes_once_across_a_restart(
    address, service, tmp_path
):
    lines = []
    for limit in (110 * 9, None):
        options = {"key": "host", "state": tmp_path, "limit": limit, "notify": address}
        lines += incidents(outage(9), **options)
    assert Counter(line["status"] for line in lines) == {"open": 9, "worse": 1, "resolved": 9}
    assert [PAGERS[address](*call) for call in service.calls] == [
        (f"stream-cluster-{line['incident']}", line["status"] == "resolved") for line in lines
    ]
    assert "web-00: latency is 900" in str(service.calls[0])
    assert "web-00: latency is 1," in str(service.calls[9])


def test_a_target_that_refuses_holds_up_no_other(service, monkeypatch):
    monkeypatch.setattr("stream_cluster.alerts.delivery._PATIENCE_SECONDS", 0.5)
    service.refuses = lambda body: str(body["chat_id"]) == "111"
    address = f"tgram://123456789:{KEY}/111/222?detect=no"
    with pytest.raises(RunError, match="target 1 of --notify address 1: 3,"):
        incidents(outage(1), key="host", notify=address)
    assert [str(body["chat_id"]) for _, body in service.calls] == ["222"] * 3
    assert len({body["text"] for _, body in service.calls}) == 3


@pytest.mark.parametrize(
    ("address", "field"),
    [
        (f"https://discord.com/api/webhooks/123456/{KEY}", "content"),
        (
            f"https://prod-1.westus.logic.azure.com:443/workflows/{KEY}/triggers/manual/paths/"
            f"invoke?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={KEY}",
            "attachments",
        ),
        (f"https://chat.googleapis.com/v1/spaces/room/messages?key={KEY}&token={KEY}", "text"),
    ],
    ids=["discord", "teams", "google-chat"],
)
def test_a_chats_own_address_gets_the_body_that_it_takes(address, field, service):
    incidents(outage(1), key="host", notify=address)
    assert len(service.calls) == 3 and "latency is 900" in str(service.calls[0][1][field])
    assert not any("record" in body for _, body in service.calls)


def test_a_short_message_keeps_its_link(service):
    frame = outage(1).with_columns(host=pl.lit("h" * 100), **{"y" * 400: pl.col("latency")})
    lines = incidents(frame, key="host", notify=f"splunk://route@{KEY}", serve=0)
    message = service.calls[0][1]["state_message"]
    assert message.endswith(f"/#incident={having('open', lines)[0]['incident']}")
