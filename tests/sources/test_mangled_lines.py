"""Whatever is done to some lines, every record is accounted for and the others are unharmed."""

import json
import random

import pytest
from reading import drain, read_all, saved, schema_of
from seeds import seeds

from stream_cluster.formats import streams
from stream_cluster.options.conditions import Condition
from stream_cluster.options.reading import Reading
from stream_cluster.sources import open_source

SCHEMA = schema_of(
    "x", "y", time=("t",), time_format="s", keep=("note",), where=(Condition("kind", "=", "a"),)
)
JUNK = [
    *(bytes([code]) for code in b'",;{}[]:\\ \t\r\0x-.e9\xff'),
    *(b"NaN", b"1e999", b"null", b"\\ud800", b"\\udc00", b"\xef\xbb\xbf", b'""', b"9" * 45),
]


def records(rng, count):
    notes = ["plain", "a, b", 'say "hi"', "é", ""]
    return [
        # A stray quote could pair with a later one; a sound pair between them rules that out.
        {
            "x": rng.random(),
            "kind": rng.choice("aab"),
            "t": i,
            "note": rng.choice(notes) if i % 2 else "a, b",
            "y": -i,
        }
        for i in range(count)
    ]


def as_csv(record):
    cells = (str(value) for value in record.values())
    return ",".join('"' + c.replace('"', '""') + '"' if set(c) & set(',"') else c for c in cells)


FORMATS = {"jsonl": (b"", json.dumps), "csv": (b"x,kind,t,note,y\n", as_csv)}


def mangled(rng, line):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(line) + 1)
        line = rng.choice(
            [
                line[:at],
                line[at:],
                line[:at] + line[at + 1 :],
                *[line[:at] + rng.choice(JUNK) + line[at:]] * 4,
            ]
        )
    return line if line.strip(b' \t\r\0,"') else b"?"


def read(path, batch_size, format):
    return drain(open_source(path, Reading(format=format)), SCHEMA, batch_size)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("format", FORMATS)
@seeds(4, quick=1)
def test_records_in_equal_events_plus_rejects_plus_filtered(tmp_path, monkeypatch, format, seed):
    rng = random.Random(seed)
    header, write = FORMATS[format]
    truth = records(rng, 330)
    # The lines that tell the layout are left alone, as small blocks show fewer of them.
    hit = set(rng.sample(range(201, 330, 2), 55))
    lines = [write(record).encode() for record in truth]
    lines = [mangled(rng, line) if i in hit else line for i, line in enumerate(lines)]
    path = saved(tmp_path, header + b"\n".join(lines))

    whole = read(path, 1000, format)
    assert len(whole.rows) + len(whole.rejects) + whole.filtered == len(lines)
    events = dict(zip(whole.positions, whole.rows, strict=True))
    for i, record in enumerate(truth):
        if i not in hit:
            assert events.get(i) == ([record["x"], record["y"]] if record["kind"] == "a" else None)
    assert whole.reasons.keys() <= hit
    for position, _, text in whole.rejects:
        assert text == lines[position].removesuffix(b"\r").decode(errors="backslashreplace")

    assert read(path, 1, format) == whole
    monkeypatch.setattr(streams, "BLOCK_BYTES", rng.randint(200, 600))
    assert read(path, 7, format) == whole


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize("block", [1, 2, 3, 7, 64])
@pytest.mark.parametrize(
    "text",
    [
        '\ufeffx,note\r\n1.5,"a\r\n""b"",\r\n3,c"\r\n\r\n2.5,"open\r\n3.5,"d"\r\n4.5,é',
        '[{"x": 1.5, "note": "\\\\"}, {"x": 2.5, "note": "\\"],"},\n 7, {"x": 3.5, "note": [{}]}]',
        '{\n"x": 1.5, "note": "}"}\n{\n"x": 2.5}{"x": 3.5}',
    ],
)
def test_block_boundaries_never_show(tmp_path, monkeypatch, text, block):
    path = saved(tmp_path, text)
    whole = read_all(path, keep="note")
    assert len(whole.rows) == 3
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    assert read_all(path, keep="note") == whole
