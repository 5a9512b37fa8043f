"""Pipes and followed files."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from reading import Outcome, drain, infer, opened, saved, schema_of

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.schema import Decoder


def lines(*values):
    return "".join(f'{{"v": {value}}}\n' for value in values)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def arrived(source, count):
    """(position, value) of the next `count` events, after which the source must be idle."""
    outcome, decoder = Outcome(), Decoder(schema_of("v"))
    for _ in range(200):
        records = source.read(100)
        outcome.add(decoder, records)
        if len(outcome.rows) >= count and not len(records):
            break
    assert outcome.rejects == []
    return [
        (position, row[0]) for position, row in zip(outcome.positions, outcome.rows, strict=True)
    ]


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    # Open for reading too, so that opening does not wait for the source.
    with (tmp_path / "pipe").open("r+b", buffering=0) as writer:
        yield tmp_path / "pipe", writer


@pytest.mark.parametrize(
    "writes",
    [[b'{"v": 1}\n{"v"', b": 2}\n"], [b"Title\nname;v\na;1\nb;", b"2\n"], [b"v\n1\n", b"2\n"]],
)
def test_a_pipe_gives_each_line_as_it_comes(pipe, writes):
    path, writer = pipe
    source, fields = opened(path)
    writer.write(writes[0])
    assert infer(source, fields).terms == ("v",)
    assert arrived(source, 1) == [(0, 1)]
    writer.write(writes[1])
    assert arrived(source, 1) == [(1, 2)]
    writer.close()
    assert None in (source.read(1) for _ in range(200))


def test_a_pipe_may_be_compressed(pipe):
    path, writer = pipe
    writer.write(gzip.compress(lines(1, 2).encode()))
    assert arrived(opened(path)[0], 2) == [(0, 1), (1, 2)]


def test_a_silent_pipe_can_be_given_up(pipe):
    assert infer(*opened(pipe[0]), stopped=lambda: True) is None


def test_a_half_written_line_waits(tmp_path):
    path = saved(tmp_path, "v,w\n1,0\n2")
    source, _ = opened(path, follow=True)
    assert arrived(source, 1) == [(0, 1)]
    append(path, "5,0\n")
    assert arrived(source, 1) == [(1, 25)]


def renamed(path):
    path.rename(f"{path}.1")
    path.write_text(lines(4, 5, 6, 7))


def copied_and_truncated(path):
    shutil.copy(path, f"{path}.1")
    path.write_text(lines(4, 5, 6, 7))


def rotated_twice(path):
    saved(path.parent, gzip.compress(path.read_bytes()), f"{path.name}.2.gz")
    saved(path.parent, lines(4, 5), f"{path.name}.1")
    path.unlink()
    path.write_text(lines(6, 7))


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("rotate", [renamed, copied_and_truncated, rotated_twice])
@pytest.mark.parametrize("while_stopped", [False, True])
def test_rotation_loses_nothing_and_positions_keep_counting(tmp_path, rotate, while_stopped):
    path = saved(tmp_path, lines(1, 2), "app.log")
    source, _ = opened(path, follow=True)
    assert arrived(source, 2) == [(0, 1), (1, 2)]
    append(path, lines(3))
    rotate(path)
    if while_stopped:
        position = source.position()
        source, _ = opened(path, follow=True)
        source.seek(position)
    assert arrived(source, 5) == [(2, 3), (3, 4), (4, 5), (5, 6), (6, 7)]
    append(path, lines(8))
    again, _ = opened(path, follow=True)
    again.seek(source.position())
    assert arrived(again, 1) == [(7, 8)]


@pytest.mark.parametrize("rotate", [renamed, copied_and_truncated, rotated_twice])
def test_a_position_before_the_first_record_survives_rotation(tmp_path, rotate):
    path = saved(tmp_path, lines(1, 2), "app.log")
    position = opened(path, follow=True)[0].position()
    append(path, lines(3))
    rotate(path)
    source, _ = opened(path, follow=True)
    source.seek(position)
    assert arrived(source, 7) == list(enumerate(range(1, 8)))


@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_truncated_table_keeps_its_header(tmp_path, caplog, while_stopped):
    path = saved(tmp_path, "w,v\n0,1\n0,2\n")
    source, _ = opened(path, follow=True)
    arrived(source, 2)
    path.write_text("0,3\n")
    if while_stopped:
        position = source.position()
        source, _ = opened(path, follow=True)
        source.seek(position)
    assert arrived(source, 1) == [(2, 3)]
    assert "truncated" in caplog.text


def test_only_the_last_of_several_files_is_followed(tmp_path):
    paths = [saved(tmp_path, lines(1), "old"), saved(tmp_path, "", "new")]
    source, _ = opened(paths, follow=True)
    assert arrived(source, 1) == [(0, 1)]
    append(paths[1], lines(2))
    assert arrived(source, 1) == [(1, 2)]


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("header", ["w,v\n", ""])
def test_the_followed_file_may_rotate_before_it_is_reached(tmp_path, caplog, header, rotated):
    live = saved(tmp_path, header + "0,3\n", "app.log")
    paths = [saved(tmp_path, "w,v\n0,1\n0,2\n", "history"), live]
    source, _ = opened(paths, follow=True)
    assert len(source.read(1)) == 1
    position = source.position()
    if rotated:
        live.rename(f"{live}.1")
    append(live, header * rotated + "0,4\n")
    source, _ = opened(paths, follow=True)
    source.seek(position)
    assert arrived(source, 3) == [(1, 2), (2, 3), (3, 4)]
    assert "truncated" not in caplog.text


@pytest.mark.parametrize(
    "start", ['{"v": 1}\n{"v": 2}\n{"v": 3', "v\n1\n2\n3", "v=1 a=b\nv=2 a=b\nv=3"]
)
def test_a_stopped_pipe_gives_the_whole_lines_that_it_has_taken(pipe, start):
    path, writer = pipe
    source, _ = opened(path)
    writer.write(start.encode())
    assert any(len(records) for records in source.peek(1))
    source.stop()
    assert drain(source, schema_of("v")).rows == [[1], [2]]


def test_a_stopped_generator_loses_nothing_that_it_yielded():
    yielded = []

    def readings():
        for value in itertools.count():
            yielded.append(value)
            if value == 5000:
                engine.stop()
            yield {"v": value % 7}

    engine = Engine(OnlineKMeans(1))
    assert engine.run(readings()).events == len(yielded)


def messages_until_idle(source):
    found, idle = [], 0
    while idle < 3 and (records := source.read(99)) is not None:
        idle = 0 if len(records) else idle + 1
        found += records.parsed(range(len(records)))
    return found


CRASH = [
    "12:00:00 ERROR it failed\n",
    'Exception in thread "main" java.lang.OutOfMemoryError\n',
    *(f"\tat a.B.c(B.java:{line})\n" for line in range(4)),
    "12:00:09 INFO starting\n",
    "Traceback (most recent call last):\n",
    '  File "a.py", line 1\n',
    "KeyError: 7\n",
]


@pytest.mark.slow
def test_pauses_do_not_change_where_a_log_is_cut(pipe, tmp_path):
    path, writer = pipe
    source, found = opened(path)[0], []
    for line in CRASH:
        writer.write(line.encode())
        found += messages_until_idle(source)
    assert found == messages_until_idle(opened(saved(tmp_path, "".join(CRASH)))[0])
    assert "".join(f"{record['message']}\n" for record in found).count("\n") == len(CRASH)


@pytest.mark.slow
def test_a_trace_that_comes_late_pages_as_it_does_in_a_file(tmp_path):
    usual = "".join(
        f"2024-03-05 12:{n // 60:02}:{n % 60:02} INFO job {n} is done\n" for n in range(1500)
    )
    trace, after = "".join(CRASH[1:6]), "2024-03-05 12:25:00 INFO job 7 is done\n"
    outputs = {}
    for source in (saved(tmp_path, usual + trace + after), "-"):
        output, incidents = (tmp_path / f"{name}{len(outputs)}.jsonl" for name in "oi")
        command = [
            sys.executable,
            "-m",
            "stream_cluster",
            "watch",
            source,
            "--output",
            output,
            "--incidents",
            incidents,
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
            if source == "-":
                print(usual, end="", file=process.stdin, flush=True)
                wait_for_lines(output, 1500)
                print(trace, end="", file=process.stdin, flush=True)
                wait_for_lines(incidents, 1)
                process.stdin.write(after)
        outputs[source] = output.read_text().splitlines()
        assert "OutOfMemoryError" in incidents.read_text()
    from_file, from_pipe = outputs.values()
    assert (len(from_pipe), from_pipe[500:]) == (1504, from_file[500:])


def wait_for_lines(path, count):
    deadline = time.monotonic() + 120
    while not path.exists() or path.read_text().count("\n") < count:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_crash_is_a_record_before_anything_follows_it(pipe):
    path, writer = pipe
    writer.write("".join(CRASH[:6]).encode())
    source = opened(path)[0]
    assert any(len(records) for records in source.peek(1))
    assert messages_until_idle(source)[1] == {"time": "12:00:00", "message": CRASH[1].strip()}


@pytest.mark.parametrize(
    "record",
    [[1.5] * 128, {"v": 1.5, "parts": [{"w": 1}] * 200}, {"a": [1] * 200, "b": [2] * 200}],
)
def test_a_long_first_line_is_not_taken_for_a_whole_document(pipe, record):
    path, writer = pipe
    source, _ = opened(path)
    writer.write(json.dumps(record).encode() + b"\n")
    counts = (len(source.read(999)) for _ in range(200))
    assert next(filter(None, counts)) == 1
