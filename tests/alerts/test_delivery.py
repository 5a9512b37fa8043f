"""Delivery to real receivers on loopback."""

import base64
import json
import logging
import re
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt
from webhooks import SECRET, Hook, incident, wait_for

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.alerts.outbox import Situation
from stream_cluster.errors import RunError, UsageError

LINES = [incident(number, status) for number in range(3) for status in ("open", "resolved")]


@contextmanager
def sending(*addresses, lines=LINES, saved=None):
    with closing(Delivery(addresses)) as delivery:
        if saved:
            delivery.restore(json.loads(json.dumps(saved)))
        delivery.start(Situation())
        delivery.send(lines, caught_up=True)
        yield delivery


def finish(delivery, has_state=False):
    delivery.drain(has_state=has_state, stopped=lambda: False)
    delivery.conclude(has_state=has_state, was_stopped=False)


def test_every_line_arrives_in_order_through_failures():
    with Hook(503, 200, None, 200, 429) as hook, sending(hook.url) as delivery:
        finish(delivery)
    assert hook.taken == LINES
    assert delivery.failures() == 3
    assert hook.requests[5][0] - hook.requests[4][0] >= 1  # what Retry-After asked for


def test_a_stuck_receiver_holds_up_no_other_and_its_lines_are_in_the_snapshot():
    with Hook() as stuck, Hook() as sound:
        stuck.awake.clear()
        stuck.answers = [None]
        with sending(stuck.url, sound.url) as delivery:
            wait_for(lambda: stuck.requests and delivery.unsent() == len(LINES))
            saved = delivery.snapshot()
        assert SECRET not in str(saved)
        stuck.awake.set()
        wait_for(lambda: not stuck.answers)
        with sending(sound.url, stuck.url, lines=[], saved=saved) as delivery:
            finish(delivery)
    assert stuck.taken == sound.taken == LINES


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("status", [302, 404])
def test_a_refusal_is_loud_and_a_mended_address_gets_the_lines(status, caplog):
    caplog.set_level(logging.DEBUG)
    with Hook(status=status) as wrong, sending(wrong.url) as delivery:
        with pytest.raises(RunError, match=f"6, because it answers HTTP {status}") as raised:
            finish(delivery, has_state=True)
        saved = delivery.snapshot()
    levels = [record.levelname for record in caplog.records if record.name == "stream_cluster"]
    assert levels == ["ERROR"]
    assert SECRET not in caplog.text + str(raised.value)

    with sending(saved=saved) as without_addresses:
        saved = without_addresses.snapshot()
    with Hook() as right, sending(right.url, lines=[], saved=saved) as delivery:
        finish(delivery)
    assert right.taken == LINES


@pytest.mark.slow
def test_a_line_that_is_too_large_blocks_no_other():
    lines = [incident(7) | {"record": {"page": "x" * 9000}}, *LINES]
    picky = Hook(status=lambda body: 413 if len(str(body)) > 5000 else 200)
    with picky, sending(picky.url, lines=lines) as delivery:
        finish(delivery)
    assert picky.taken[0]["lines"] == [
        {name: lines[0][name] for name in ("incident", "status", "key", "text")}
    ]
    assert picky.taken[1:] == LINES


def test_a_login_in_the_address_is_sent_as_a_header():
    with Hook() as hook, sending(hook.url.replace("//", "//me:a%40b@")) as delivery:
        finish(delivery)
    assert base64.b64decode(hook.requests[0][1]["Authorization"].split()[1]) == b"me:a@b"


def test_users_values_become_no_mention_and_no_markup():
    values = [
        *("<!channel>", "<@U123>", "@here", "&#64;all", "~town-square", "#general", ":fire:"),
        *("*a*", "_a_", "__a__", "`a`", "~~a~~", "[a](b)", "![a](b)", "<b>", "https://a.b/c"),
        *("- a", "1. a", "> a", "a\n# b", "    a", "a\u202eb", "www.a.b"),
    ]
    plain = "web-05: error_rate at coordinates[1] is 28,157.5, usually 50 at 12:30:45 (R&D)"
    lines = [incident(0, text=f"{value}: x") for value in values] + [incident(0, text=plain)]
    with Hook() as hook, sending(hook.url, lines=lines) as delivery:
        finish(delivery)
    markdown = MarkdownIt().enable("strikethrough")
    for message in hook.taken:
        text = message["text"]
        assert text.isprintable()
        assert not re.search(r"[<>@~#]|://|www\.|:[a-z]+:", text)
        assert markdown.render(text) == f"<p>{text.replace('&', '&amp;')}</p>\n"
    assert len(hook.taken) == len(lines)
    assert hook.taken[-1]["text"] == plain


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")
def test_apprise_retries_and_logs_no_address(caplog):
    caplog.set_level(1)
    lines = [incident(1, key="@all"), incident(1, "resolved", key="a")]
    with Hook(500) as hook, sending(hook.url.replace("http", "json"), lines=lines) as delivery:
        finish(delivery)
    assert [message["type"] for message in hook.taken] == ["warning", "success"]
    assert hook.taken[0]["message"][1:] == "all: ms is 900, usually about 50"
    assert "@" not in hook.taken[0]["message"]
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "address",
    [
        "http:///{}",
        "http://127.0.0.1:{}/",
        "http://127.0.0.1/a {}",
        "nothing://{}",
        "alertmanager://:{}",
        "{}",
    ],
)
@pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")
def test_a_bad_address_is_refused_without_being_shown(address, caplog):
    caplog.set_level(1)
    with pytest.raises(UsageError, match="--notify address 1 is neither") as raised:
        Delivery([address.format(SECRET)])
    assert SECRET not in str(raised.value) + caplog.text


def test_a_service_that_speaks_alertmanagers_api_gets_valid_labels_and_each_end():
    key = "a\\,b,eu"
    news = {"time": None, "feature": "ms", "change": "up", "text": "ms is 900"}
    lines = [incident("1", status, key=key) | {"news": [news]} for status in ("open", "resolved")]
    with Hook() as hook, closing(Delivery([hook.url.replace("http", "alertmanager")])) as delivery:
        delivery.start(Situation(key_fields=["feature", "9.zone"]))
        delivery.send(lines, caught_up=True)
        finish(delivery)
    (firing,), (ended,) = hook.taken
    assert (
        firing["labels"]
        == ended["labels"]
        == {
            "alertname": "StreamCluster",
            "feature": "a,b",
            "key_9_zone": "eu",
            "feature_": "ms",
            "change": "up",
        }
    )
    assert ended["startsAt"] <= ended["endsAt"] <= datetime.now(UTC).isoformat() < firing["endsAt"]
