"""Which lines become digests, on a simulated clock."""

import json

import pytest
from webhooks import incident

from stream_cluster.alerts.outbox import MOST_WAITING, DigestOutbox, Outbox, line_count

NOW = 1_900_000_000
LONG_AGO = 1_700_000_000


def posted(arrivals, *, live):
    """The messages that a prompt receiver gets, from lines that arrive at the given seconds."""
    outbox, messages = DigestOutbox(), []
    for second, line in arrivals:
        while outbox.due(NOW + second, is_draining=False) <= NOW + second:
            messages.append(outbox.messages.pop(0))
        outbox.add([line], NOW + second, caught_up=live)
    return messages + outbox.messages


def accounted(messages):
    return sum(sum(message.get("counts", {"line": 1}).values()) for message in messages)


@pytest.mark.parametrize("start", [NOW, LONG_AGO])
def test_incidents_that_are_apart_go_one_by_one_however_many(start):
    lines = [incident(n, key=f"h{n}", at=start + 20 * n) for n in range(400)]
    assert posted([(20 * n, line) for n, line in enumerate(lines)], live=True) == lines


def test_a_storm_and_its_slow_end_are_a_handful_and_another_incident_is_not_delayed():
    def line(second, *words, key):
        return second, incident(*words, key=key, at=NOW + second)

    storm = [line(n * 0.12, n, key=f"h{n}") for n in range(500)]
    ends = [line(600 + 2 * n, n, "resolved", key=f"h{n}") for n in range(500)]
    other = line(1700, 999, key="db")
    messages = posted([*storm, *ends, other], live=True)
    assert len(messages) <= 16
    assert accounted(messages) == 1001
    assert messages[-1] == other[1]

    outbox = DigestOutbox()
    outbox.add([line for _, line in storm], NOW + 60, caught_up=True)
    assert outbox.due(NOW, is_draining=False) > NOW + 60
    assert "500 opened" in outbox.messages[0]["text"]
    outbox.add([line(130, 999, key="db")[1]], NOW + 61, caught_up=True)
    assert outbox.due(NOW, is_draining=False) <= NOW + 61


@pytest.mark.parametrize("timed", [True, False])
def test_a_long_backlog_is_a_few_digests_and_a_short_one_is_not(timed):
    lines = [incident(n, at=LONG_AGO + 3600 * n if timed else None) for n in range(3000)]
    arrivals = [(n / 50, line) for n, line in enumerate(lines)]
    messages = posted(arrivals, live=False)
    assert len(messages) <= 5
    assert accounted(messages) == 3000
    assert posted(arrivals[:40], live=False) == lines[:40]


def test_the_queue_of_a_dead_receiver_is_bounded_and_says_what_it_folded():
    outbox = DigestOutbox()
    for n in range(20_000):
        outbox.add([incident(n, at=NOW + n)], NOW + n, caught_up=True)
        outbox.take(NOW + n, is_draining=False)
        assert len(outbox.messages) <= MOST_WAITING
    assert line_count(outbox.messages) == 20_000
    assert len(json.dumps(outbox.messages)) < 200_000
    first, folded, *rest = outbox.messages
    assert first["incident"] == 0
    assert f"too many lines were waiting: {19_999 - len(rest):,} opened" in folded["text"]


def test_news_in_a_storm_is_quoted_first():
    storm = [incident(n, key=f"h{n}", at=NOW) for n in range(20)]
    outbox = DigestOutbox()
    outbox.add([*storm, incident(3, "worse", key="h3", at=NOW, text="FATAL")], NOW, caught_up=True)
    assert "20 opened. FATAL; h0" in outbox.messages[0]["text"]


def test_the_queue_of_a_dead_pager_is_bounded_and_keeps_what_it_must_open_or_close():
    outbox = Outbox()
    outbox.add([incident("old", "resolved"), incident("new")], NOW, caught_up=True)
    for n in map(str, range(20_000)):
        outbox.add([incident(n), incident(n, "resolved")], NOW, caught_up=True)
    assert len(outbox.messages) <= 10_000 and line_count(outbox.messages) == 40_002
    assert [message["incident"] for message in outbox.messages[:2]] == ["old", "new"]
