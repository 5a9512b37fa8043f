"""Release 0.3.0 kept no patterns, only a hash of each kind of line that a key's detector had met.

Those hashes go to the judge of the text field, which holds each new pattern against them.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

Tree = dict[str, Any]

# A code was a path: from a line's first word, through its first three, to all of them.
_WORDS_AND_BITS = ((1, 14), (3, 14), (None, 24))
_LEAF_BITS, _PATHS_FROM = 24, 2**52
_MANY_LEAVES = 4  # Lines that start alike and end in so many ways have a name in them.
_COMMON = 1 / 500
_CATEGORY = np.dtype(
    {
        "names": ["column", "lines", "firsts", "codes", "counts"],
        "formats": ["i8", "f8", "3f8", "1024f8", "1024f4"],
        "offsets": [0, 16, 24, 2904, 11096],
        "itemsize": 15192,
    }
)


def codes_of_line(words: Sequence[str]) -> tuple[int, int]:
    """The line's own, and that of all the lines that start with its first three words."""
    path = 0
    for count, bits in _WORDS_AND_BITS:
        path = path << bits | zlib.crc32(" ".join(words[:count]).encode()) % (1 << bits)
    return _PATHS_FROM + path, (_PATHS_FROM + path) >> _LEAF_BITS


def inherited_logs(schema: Tree, models: dict[str | None, Tree]) -> Tree:
    """The judge of each text field, from the detectors as that release wrote them."""
    learnt = {
        key: one for key, one in models.items() if one["kind"] == "detector" and one["learnt"]
    }
    texts = [one for one in schema["features"] if one["kind"] != "number"]
    return {
        feature["field"]: _judge(learnt, index)
        for index, feature in enumerate(texts)
        if feature["kind"] == "words" and learnt
    }


def _judge(detectors: dict[str | None, Tree], index: int) -> Tree:
    known, lines, recent = set(), [], []
    for detector in detectors.values():
        stored = np.asarray(detector["learnt"]["stream"]["categories"]).tobytes()
        category = np.frombuffer(stored, _CATEGORY)[index]
        codes = category["codes"][category["counts"] > 0].astype(np.int64)
        leaves = codes[codes >= _PATHS_FROM]
        branches = Counter((leaves >> _LEAF_BITS).tolist())
        known |= {*leaves.tolist(), *(one for one in branches if branches[one] >= _MANY_LEAVES)}
        lines.append(detector["threshold"]["events"])
        # Where new lines were common, they may only have had new names. That is learnt afresh.
        is_common = category["firsts"][0] - 1 > _COMMON * category["lines"]
        recent.append((0, 2) if is_common else (category["lines"], category["firsts"][0]))
    recent_lines, recent_firsts = np.array(recent, float).T
    keys = {"lines": np.array(lines), "recent_lines": recent_lines, "recent_firsts": recent_firsts}
    return {
        "kinds": {"inherited": np.array(sorted(known), np.int64)},
        "habits": {"names": list(detectors), "keys": keys, "habits": {}},
        "lines": sum(lines),
    }
