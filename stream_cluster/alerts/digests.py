"""One message that stands for many incident lines."""

from collections import Counter
from collections.abc import Sequence

from stream_cluster.alerts.receivers import Message

_MOST_LISTED = 1000
_MOST_QUOTED = 3
_LONGEST_QUOTE = 200
_VERBS = {"open": "opened", "worse": "got worse", "resolved": "resolved"}


def is_digest(message: Message) -> bool:
    return bool(message["status"] == "digest")


def line_count(message: Message) -> int:
    return sum(message["counts"].values()) if is_digest(message) else 1


def digest(messages: Sequence[Message], reason: str) -> Message:
    """Fold lines and earlier digests, in order. Its size is bounded, however many they are."""
    counts: Counter[str] = Counter()
    lines: list[Message] = []
    quotes: list[str] = []
    for message in messages:
        part = message if is_digest(message) else _folded(message)
        counts.update(part["counts"])
        lines += part["lines"][: _MOST_LISTED - len(lines)]
        quotes += part["quotes"][: _MOST_QUOTED - len(quotes)]
    tally = ", ".join(f"{counts[name]:,} {verb}" for name, verb in _VERBS.items() if counts[name])
    rest = counts.total() - len(quotes)
    return {
        "incident": f"digest of {lines[0]['incident']}",
        "status": "digest",
        "position": messages[-1]["position"],
        "time": messages[-1]["time"],
        "key": None,
        "counts": dict(counts),
        "lines": lines,
        "quotes": quotes,
        "text": f"Digest of incidents, because {reason}: {tally}. {'; '.join(quotes)}"
        + (f"; and {rest:,} more" if rest else ""),
    }


def _folded(line: Message) -> Message:
    key = line["key"] and str(line["key"])[:_LONGEST_QUOTE]
    return {
        "counts": {line["status"]: 1},
        "lines": [{"incident": line["incident"], "status": line["status"], "key": key}],
        "quotes": [line["text"][:_LONGEST_QUOTE]],
    }
