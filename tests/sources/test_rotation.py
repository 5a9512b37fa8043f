"""However a followed log is rotated, each of its lines is read once, and no other's."""

import gzip
import json
import os
import random
import shutil

import pytest
from reading import opened

from stream_cluster.formats.records import Wanted
from stream_cluster.sources import log_file

FORMATS = {
    "jsonl": ("", '{{"n": {}}}\n'),
    "csv": ("n,note\n", "{},ok\n"),
    "text": ("", "2024-03-05 12:00:00 {}th line\n"),
    "traced": ("", "2024-03-05 12:00:00 {}th line\n  at a\n  at b\n  at c\n"),
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(log_file, "IDLE_WAIT", 0)


class Log:
    """A writer of numbered lines, and the steps that logrotate takes."""

    def __init__(self, folder, format="jsonl", dated=False):
        self.path, self.dated = folder / "app.log", dated
        self.header, self.line = FORMATS[format]
        self.written = self.clock = 0
        self.rotated = []  # the newest first
        self.path.write_text(self.header)

    def write(self, count, path=None):
        with (path or self.path).open("a") as file:
            file.writelines(map(self.line.format, range(self.written, self.written + count)))
        self.written += count
        self.clock += 1
        os.utime(path or self.path, (self.clock, self.clock))

    def rotate(self, copy=False):
        if not self.dated:
            for age, old in reversed(list(enumerate(self.rotated))):
                packed = ".gz" * (old.suffix == ".gz")
                self.rotated[age] = old.rename(f"{self.path}.{age + 2}{packed}")
        stamp = f"-{20240101 + len(self.rotated)}" if self.dated else ".1"
        self.rotated.insert(0, self.path.with_name(f"app.log{stamp}"))
        (shutil.copy2 if copy else os.rename)(self.path, self.rotated[0])
        self.path.write_text(self.header)

    def compress(self, age, share=1.0):
        plain = self.rotated[age]
        packed, target = gzip.compress(plain.read_bytes()), plain.with_name(f"{plain.name}.gz")
        target.write_bytes(packed[: int(share * len(packed))])
        if share == 1:
            shutil.copystat(plain, target)
            plain.unlink()
            self.rotated[age] = target


class Reader:
    def __init__(self, path):
        self.path, self.numbers, self.positions = path, [], []
        self.source = opened(path, follow=True)[0]

    def read(self, limit=100):
        records = self.source.read(limit)
        texts = records.columns(Wanted({}, ["n", "message"])).texts
        numbers = texts["n"].fill_null(texts["message"]).str.extract(r"(\d+)")
        self.numbers += numbers.drop_nulls().cast(int).to_list()
        self.positions += records.positions.to_list()
        return len(records)

    def catch_up(self):
        idle = 0
        while idle < 6:
            idle = 0 if self.read() else idle + 1
        return sorted(self.numbers)

    def restart(self):
        position = json.loads(json.dumps(self.source.position()))
        self.source.close()
        self.source = opened(self.path, follow=True)[0]
        self.source.seek(position)


@pytest.fixture
def followed(tmp_path):
    readers = []

    def start(**how):
        log = Log(tmp_path, **how)
        log.write(3)
        readers.append(Reader(log.path))
        assert readers[0].read(1)
        return log, readers[0]

    yield start
    readers[0].source.close()


@pytest.mark.parametrize("restart", [False, True])
def test_a_file_that_is_being_compressed_is_read_once(followed, restart):
    log, reader = followed()
    log.write(50)
    log.rotate()
    log.compress(0, share=0.5)
    log.write(2)
    if restart:
        reader.restart()
    assert reader.catch_up() == list(range(55))
    log.compress(0)
    reader.restart()
    assert reader.catch_up() == list(range(55))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("other", ["app-2.log", "app.2.log", "app_4242.log", "app-2.log.1"])
def test_another_workers_log_is_left_alone(followed, other, restart):
    log, reader = followed()
    log.rotate()
    log.path.with_name(other).write_text('{"n": 999}\n')
    log.write(2)
    if restart:
        reader.restart()
    assert reader.catch_up() == list(range(5))


@pytest.mark.parametrize("restart", [False, True])
def test_late_lines_in_the_rotated_file_are_read(followed, restart):
    log, reader = followed()
    log.rotate()
    for _ in range(3):
        log.write(2)
        reader.catch_up()
        log.write(2, log.rotated[0])
        if restart:
            reader.restart()
        assert reader.catch_up() == list(range(log.written))


def test_a_line_that_is_finished_after_the_rotation_is_read_whole(followed):
    log, reader = followed()
    with log.path.open("a") as writer:
        print('{"n"', end="", file=writer, flush=True)
        log.rotate()
        reader.catch_up()
        print(": 3}", file=writer)
    assert reader.catch_up() == [0, 1, 2, 3]


@pytest.mark.quick_cases(11)
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("grows", [0, 4])
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("stray", ["app.log.bak", "app.log.20240101", "app.old.log", "app.log.9"])
def test_a_stray_copy_hides_no_rotated_file(followed, stray, pack, grows, restart):
    log, reader = followed()
    shutil.copy(log.path, log.path.with_name(stray))
    log.write(grows)
    for _ in range(2):
        log.rotate()
        log.write(5)
    if pack:
        log.compress(1)
    if restart:
        reader.restart()
    assert reader.catch_up() == list(range(log.written))


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("stray", [False, True])
def test_later_files_are_read_when_the_last_one_read_is_gone(followed, caplog, dated, stray):
    log, reader = followed(dated=dated)
    log.rotate()
    log.write(2)
    reader.catch_up()
    if stray:
        shutil.copy2(log.path, f"{log.path}.bak")
    for _ in range(3):
        log.rotate()
        log.write(5)
    log.compress(1)
    log.rotated[2].unlink()
    log.path.with_name("app-2.log").write_text('{"n": 999}\n')
    reader.restart()
    assert reader.catch_up() == list(range(log.written))
    assert "may be lost" in caplog.text


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("moves", [False, True])
def test_a_link_is_followed_through_the_rotations_of_its_target(tmp_path, moves, restart):
    (tmp_path / "pods").mkdir()
    log, link = Log(tmp_path / "pods"), tmp_path / "current.log"
    for day in range(1, 5):
        if moves:
            log.path = log.path.with_name(f"app-2024-01-0{day}.log")
        elif day > 1:
            log.rotate()
        log.write(3)
        link.unlink(missing_ok=True)
        link.symlink_to(log.path)
        if day == 1:
            reader = Reader(link)
            assert reader.read(1)
    if restart:
        reader.restart()
    assert reader.catch_up() == list(range(12))
    reader.source.close()


def test_a_log_that_is_not_there_yet_is_waited_for_aloud(tmp_path, caplog):
    reader = Reader(tmp_path / "logs" / "app.log")
    assert reader.catch_up() == []
    assert caplog.text.count("app.log, which is not there yet") == 1
    (tmp_path / "logs").mkdir()
    Log(tmp_path / "logs").write(3)
    assert reader.catch_up() == [0, 1, 2]
    reader.source.close()


def check_random_rotations(followed, seed):
    rng = random.Random(seed)
    log, reader = followed(format=rng.choice(list(FORMATS)), dated=rng.random() < 0.3)
    takes_late_lines = False
    for _ in range(40):
        step = rng.choice(
            ["write", "read", "read", "rotate", "compress", "late", "restart", "other"]
        )
        plain = [age for age, path in enumerate(log.rotated) if path.suffix != ".gz"]
        if step == "write":
            log.write(rng.randint(1, 5))
        elif step == "read":
            reader.read(rng.randint(1, 4))
        elif step == "rotate":
            if takes_late_lines:  # They are looked for in one file back, and no further.
                reader.catch_up()
            log.write(1)
            takes_late_lines = rng.random() < 0.5
            log.rotate(copy=not takes_late_lines and rng.random() < 0.5)
        elif step == "compress" and plain and (plain[-1] or not takes_late_lines):
            log.compress(plain[-1], share=rng.choice([0.5, 1]))
            if (unfinished := log.rotated[plain[-1]]).suffix != ".gz":
                reader.read(2)
                unfinished.with_name(f"{unfinished.name}.gz").unlink()
        elif step == "late" and takes_late_lines:
            log.write(rng.randint(1, 3), log.rotated[0])
        elif step == "restart":
            reader.restart()
        elif step == "other":
            log.path.with_name("app-2.log").write_text(log.header + log.line.format(9999))
    assert reader.catch_up() == list(range(log.written))
    assert reader.positions == list(range(len(reader.positions)))


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("seed", range(6))
def test_random_rotations_lose_nothing_and_repeat_nothing(followed, seed):
    check_random_rotations(followed, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 60))
def test_many_random_rotations(followed, seed):
    check_random_rotations(followed, seed)
