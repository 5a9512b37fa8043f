"""Output files that are edited or rotated, between runs and during one."""

import json
import shutil
import stat
import subprocess
from contextlib import closing, contextmanager

import pytest

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError
from stream_cluster.sinks import Objects, make_sink


def lines(start, stop):
    return Objects([{"position": number, "text": "bad"} for number in range(start, stop)])


def positions(path):
    return [json.loads(line).get("position") for line in path.read_text().splitlines()]


@contextmanager
def opened(path, saved=None, *, overwrite=False, own=False):
    sink = make_sink(str(path), overwrite=overwrite, own=own)
    sink.resume(saved)
    sink.open(replaying=True)
    with closing(sink):
        yield sink


def run(path, start, stop, saved=None, **options):
    with opened(path, saved, **options) as sink:
        sink.write(lines(start, stop))
        return sink.position()


EDITS = {
    "a line deleted": lambda rows: rows[:1] + rows[2:],
    "the last line deleted": lambda rows: rows[:-1],
    "a line changed": lambda rows: [*rows[:-1], rows[-1].replace("bad", "seen")],
    "a note on top": lambda rows: ["checked\n", *rows],
    "a note below": lambda rows: [*rows, "checked\n"],
    "the last newline gone": lambda rows: [*rows[:-1], rows[-1].strip()],
    "emptied": lambda rows: [],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"own": True}], ids=str)
def test_an_edit_loses_nothing(edit, name, options, tmp_path):
    path = tmp_path / ("out.jsonl" if "own" in options else name)
    saved = run(path, 0, 500, **options)
    original = path.read_text().splitlines(keepends=True)
    edited = "".join(EDITS[edit](original))
    path.write_text(edited)
    run(path, 500, 501, saved, **options)
    header = original[:1] if path.suffix == ".csv" and not edited else []
    expected = "".join([*header, original[-1].replace("499", "500")])
    assert path.read_text().splitlines() == edited.splitlines() + expected.splitlines()


def test_lines_past_the_snapshot_are_written_once(tmp_path):
    path = tmp_path / "out.jsonl"
    saved = run(path, 0, 5)
    run(path, 5, 8, saved)
    with path.open("a") as file:
        file.write('{"posi')
    run(path, 5, 9, saved)
    assert positions(path) == list(range(9))


def test_another_programs_file_in_its_place_is_refused(tmp_path):
    saved = run(tmp_path / "out.jsonl", 0, 5)
    (tmp_path / "out.jsonl").write_text("precious")
    with pytest.raises(UsageError, match="no longer holds"):
        run(tmp_path / "out.jsonl", 5, 9, saved)


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("how", ["create", "nocreate", "copytruncate"])
def test_logrotate_during_a_run_and_between_two(how, tmp_path):
    path, rule = tmp_path / "out.csv", tmp_path / "rule"
    rule.write_text(f"{path} {{\nrotate 5\n{how}\n}}\n")
    rule.chmod(0o644)

    def rotate():
        subprocess.run(["logrotate", "-f", "-s", tmp_path / "status", rule], check=True)

    with opened(path) as sink:
        sink.write(lines(0, 1))
        rotate()
        sink.write(lines(1, 2))
        saved = sink.position()
    rotate()
    run(path, 2, 3, saved)
    for number, suffix in enumerate([".2", ".1", ""]):
        assert (tmp_path / f"out.csv{suffix}").read_text() == f"position,text\n{number},bad\n"


def test_the_states_own_file_is_private_and_bounded_whatever_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_cluster.sinks.file.OWN_FILE_BYTES", 1000)
    kept = []
    for size in (1, 25, 200):
        folder = tmp_path / str(size)
        folder.mkdir()
        path, saved = folder / "rejects.jsonl", None
        path.touch(0o644)
        for start in range(0, 200, size):
            if size == 25 and saved:  # a run that was killed before its snapshot
                run(path, start, start + 20, saved, own=True)
            saved = run(path, start, start + size, saved, own=True)
        files = [folder / "rejects.previous.jsonl", path]
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
        assert all(file.stat().st_size < 1050 for file in folder.iterdir())
        kept.append([position for file in files for position in positions(file)])
    assert kept == [list(range(kept[0][0], 200))] * 3


def test_a_run_keeps_the_edited_rejects_of_its_state_and_survives_a_deep_record(tmp_path):
    log, rejects, anomalies = tmp_path / "log", tmp_path / "s/rejects.jsonl", tmp_path / "flagged"
    rows = [f'{{"x": {n % 7}}}' if n % 300 != 9 else '{"x": "bad"}' for n in range(1500)]
    log.write_text("\n".join([*rows, f'{{"x": 900, "deep": {"[" * 300}{"]" * 300}}}\n']))
    options = {"features": "x", "state": tmp_path / "s", "anomalies": anomalies}
    Engine(OnlineKMeans(1), limit=1000, **options).run(log)
    rejects.write_text("".join(rejects.read_text().splitlines(keepends=True)[1:]))
    Engine(OnlineKMeans(1), **options).run(log)
    assert positions(rejects) == [309, 609, 909, 1209]
    assert positions(anomalies)[-1] == 1500
