"""Which lines become digests, on a simulated clock."""

import json

import pytest
from webhooks import incident

from stream_cluster.alerts.outbox import MOST_WAITING, Outbox

NOW = 1_900_000_000
LONG_AGO = 1_700_000_000


def posted(arrivals, *, live):
    """The messages that a prompt receiver gets, from lines that arrive at the given seconds."""
    outbox, messages = Outbox(), []
    for second, line in arrivals:
        while outbox.due() <= NOW + second:
            messages.append(outbox.messages.pop(0))
        outbox.add([line], NOW + second)
        if live:
            outbox.caught_up()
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

    outbox = Outbox()
    outbox.add([line for _, line in storm], NOW + 60)
    assert outbox.due() > NOW + 60
    assert "500 opened" in outbox.messages[0]["text"]
    outbox.add([line(130, 999, key="db")[1]], NOW + 61)
    assert outbox.due() <= NOW + 61


@pytest.mark.parametrize("timed", [True, False])
def test_a_long_backlog_is_a_few_digests_and_a_short_one_is_not(timed):
    lines = [incident(n, at=LONG_AGO + 3600 * n if timed else None) for n in range(3000)]
    arrivals = [(n / 50, line) for n, line in enumerate(lines)]
    messages = posted(arrivals, live=False)
    assert len(messages) <= 5
    assert accounted(messages) == 3000
    assert posted(arrivals[:40], live=False) == lines[:40]


def test_the_queue_of_a_dead_receiver_is_bounded_and_says_what_it_folded():
    outbox = Outbox()
    outbox.is_sending = True
    for n in range(20_000):
        outbox.add([incident(n, at=NOW + n)], NOW + n)
        assert len(outbox.messages) <= MOST_WAITING
    assert len(outbox) == 20_000
    assert len(json.dumps(outbox.messages)) < 200_000
    first, folded, *rest = outbox.messages
    assert first["incident"] == 0
    assert f"too many lines were waiting: {19_999 - len(rest):,} opened" in folded["text"]
