"""Every parser, on damaged and on outsized input, in a process with caps on time and memory."""

import bz2
import errno
import gzip
import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import pytest
import zstandard
from reading import opened, saved

from stream_cluster.errors import RunError, UsageError
from stream_cluster.formats.records import Wanted
from stream_cluster.options import Reading
from stream_cluster.sources import open_source

STAMP = b"2024-03-05T12:00:00.000000000Z"
SAMPLES = [
    b'v,note\n1.5 ms,"a, ""b""\nc"\n"1.234,5",x\n',
    b'{"v": 1.5, "note": "a\\ud83d\\ude00", "at": {"v": [1, NaN]}}\n',
    b'[{"v": 1}, {"v": "2 KiB"}]\n',
    b'{"took": 1, "hits": {"hits": [{"_source": {"v": 1}},\n{"_source": {"v": 2}}]}}\n',
    b'{"data": {"result": [{"metric": {"a": "b"}, "values": [[1, "2"]]}]}}\n',
    b'{"type": "Feature", "properties": {"v": 1}, "geometry": {"coordinates": [[1, 2]]}}\n',
    b'{"columns": ["v"], "index": [5, 6], "data": [[1], [2]]}\n',
    b'::1 - - [05/Mar/2024:14:00:00 +0200] "GET / HTTP/1.1" 200 5 "-" "a \\"b"\n',
    b'Mar  5 12:00:00 web app[1]: up\n<14>1 %s a b - - [x k="v"] up\n' % STAMP,
    b'v=1h2m3s note="a \\"b\\u00e9" flag\n',
    b"2024-03-05 12:00:00,000 ERROR no\n\tat a.B.c(B.java:1)\nKeyError: 7\n",
    b"#fields\tv\tnote\n1\t-\n",
    b'#Fields: v note\n1 "a ""b"""\n',
    b'{"log":"v=1 a=b\\n","stream":"stdout","time":"%s"}\n' % STAMP,
    b'%s stdout P {"v":\n%s stdout F 1}\n' % (STAMP, STAMP),
    b"web-1  | INFO up and well\nweb-1  |   at here\n",
]
JUNK = [
    *(bytes([code]) for code in b'"\\,;:=#{}[]<>| \t\r\n\0\x1b\x1e-.e9\xff'),
    *(b"NaN", b"null", b"1e999", b"0e99999999999", b"\\ud800", b"\\udc00", b"\xef\xbb\xbf"),
    *(b"9" * 45, b"[" * 1100, b"[]", b"{}", "\u2028\u0663".encode()),
]
WANTED = Wanted({"v": None, "at.v": 2, "bytes": None}, ["v", "note", "message", "time", "at"])


def damaged(rng, data):
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([b"", *JUNK]) + data[at + rng.choice([0, 0, 1, 5]) :]
    return data


def outcomes(path, size):
    """What each record gives, and why the input is refused if it is."""
    source, found = open_source(path, Reading()), []
    try:
        while (records := source.read(size)) is not None:
            numbers, texts, broken = records.columns(WANTED)
            rows = range(len(records))
            assert len(orjson.loads(orjson.dumps(records.parsed(rows)))) == len(records)
            assert len(records.texts(rows)) == len(records)
            cells = zip(numbers.tolist(), *texts.values(), strict=True)
            found += [broken.get(row) or repr(values) for row, values in enumerate(cells)]
    except UsageError as error:
        found.append(str(error))
    return found


def fuzz(folder, rounds):
    """A record's values must not depend on the others in its batch."""
    for seed in range(int(rounds)):
        rng = random.Random(seed)
        data = damaged(rng, SAMPLES[seed % len(SAMPLES)] * rng.choice([1, 3, 5]))
        path = saved(Path(folder), data)
        print(seed, data[:2000], flush=True)
        assert outcomes(path, 100) == outcomes(path, 1)


def padded(folder):
    """Far more blanks than the cap would hold an index of."""
    blanks, spaces = [b"\n" * 2**20] * 10, [b" " * 2**20] * 300
    inputs = [
        [*blanks, b"v,w\n", *blanks, b"1,2\n", *blanks, b"3,4\n"],
        [b'{"v": 1}\n', *[b" \r\n" * 2**18] * 4, *spaces, b'{"v": 3}\n'],
        [*spaces, b'[{"v": 1},', *spaces[:50], b'{"v": 3}]'],
    ]
    for number, parts in enumerate(inputs):
        with (bz2.open if number == 2 else zstandard.open)(Path(folder, "input"), "wb") as file:
            file.writelines(parts) if number == 2 else list(map(file.write, parts))
        assert [row[:5] for row in outcomes(Path(folder, "input"), 100)] == ["([1.0", "([3.0"]


def repetitive(folder):
    """Lines on which a parser that backs up, or starts again, would take hours."""
    for sample in SAMPLES:
        for piece in (b'"', b"\\", b" ", b"[", b"a=", b"9", b"% "):
            cut = len(sample) // 2
            data = sample + sample[:cut] + piece * 100_000 + sample[cut:] + sample
            print(sample, piece, flush=True)
            source = open_source(saved(Path(folder), gzip.compress(data, 1)), Reading())
            try:
                while (records := source.read(200_000)) is not None:
                    records.columns(WANTED)
                    records.parsed(range(min(len(records), 9)))
            except UsageError:
                pass


def capped(job, *arguments, seconds):
    """Run a function of this file in a process of its own. Gives its peak memory in MB."""
    script = (
        f"import resource, sys, {__name__} as jobs\n"
        f"resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))\n"
        f"jobs.{job.__name__}(*sys.argv[1:])\n"
        "print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    )
    paths = [str(Path(__file__).parent), *sys.path]
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2500:] + done.stderr[-2500:]
    return int(done.stdout.split()[-1]) / 1024


@pytest.mark.slow
def test_a_short_fuzz_run(tmp_path):
    assert capped(fuzz, tmp_path, len(SAMPLES), seconds=60) < 600


@pytest.mark.slow
@pytest.mark.parametrize(("job", "more"), [(fuzz, [200]), (padded, []), (repetitive, [])])
def test_time_and_memory_stay_within_bounds(tmp_path, job, more):
    assert capped(job, tmp_path, *more, seconds=120) < 600


def test_a_full_disk_under_sort_names_the_temporary_file(tmp_path):
    path = saved(tmp_path, "t,v\n" + "1,2\n" * 100_000)
    source, limits = opened(path, time="t", sort=True)[0], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(RunError) as raised:
            source.read(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    where = f"for --sort in {tempfile.gettempdir()}: {os.strerror(errno.EFBIG)}"
    assert where in str(raised.value)
