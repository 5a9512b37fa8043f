"""Memory follows the bytes of a batch, whatever the size of a record or the names in it."""

import json
import subprocess
import sys

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from reading import opened, read_all, saved

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.sources import base

MEGABYTE = 2**20
CAP = 1500 * MEGABYTE  # on the heap, where each input below holds over 2,000 MB


def bulky(count, size=MEGABYTE):
    return ({"t": count - n, "x": n % 7, "unused": f"{n}" + "a" * size} for n in range(count))


def write_lines(path, count):
    with zstandard.open(path, "wt") as file:
        file.writelines(json.dumps(record) + "\n" for record in bulky(count))


def write_avro(path, count):
    types = {"t": "long", "x": "long", "unused": "string"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    with zstandard.open(path, "wb") as file:
        writer = fastavro.write.Writer(
            _Unseekable(file), {"type": "record", "name": "r", "fields": fields}
        )
        for record in bulky(count):
            writer.write(record)
        writer.flush()


class _Unseekable:
    def __init__(self, file):
        self.write, self.flush, self.seekable = file.write, file.flush, lambda: False


def write_parquet(path, count):
    group = pa.Table.from_pylist(list(bulky(50)))
    with pq.ParquetWriter(path, group.schema, compression="zstd", use_dictionary=False) as writer:
        for _ in range(count // 50):
            writer.write_table(group)


def write_arrow_stream(path, count):
    group = pa.Table.from_pylist(list(bulky(50)))
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(path, group.schema, options=options) as writer:
        for _ in range(count // 50):
            writer.write_table(group)


def events_under_the_cap(source, options=""):
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
from stream_cluster import Engine, OnlineKMeans
print(Engine(OnlineKMeans(1), {options}).run({source}).events)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_lines, ""),
        (write_lines, "time='t', sort=True"),
        (write_avro, ""),
        (write_parquet, ""),
        (write_arrow_stream, ""),
    ],
)
def test_a_file_with_a_large_unused_field(tmp_path, write, options):
    write(tmp_path / "input", 2100)
    assert events_under_the_cap(repr(str(tmp_path / "input")), options) == 2100


@pytest.mark.slow
def test_a_generator_with_a_large_unused_field():
    records = "({'x': n % 7, 'unused': 'a' * 2**20} for n in range(2100))"
    assert events_under_the_cap(records) == 2100


def with_own_names(count):
    return ({"v": n % 7} | {f"own{n}_{at}": at for at in range(10)} for n in range(count))


@pytest.mark.slow
def test_ever_new_field_names_fit_under_the_cap(tmp_path):
    path = saved(tmp_path, "\n".join(map(json.dumps, with_own_names(20_000))))
    assert events_under_the_cap(repr(str(path))) == 20_000


@pytest.mark.parametrize("kind", [list, iter])
def test_ever_new_field_names_cost_no_record(kind):
    assert Engine(OnlineKMeans(1)).run(kind(list(with_own_names(600)))).events == 600


def test_a_rare_field_can_be_named_among_ever_new_ones():
    outcome = read_all(list(with_own_names(1200)), where="own700_3=3", keep="OWN20_1", features="v")
    assert (outcome.positions, outcome.schema.keep) == ([700], ("own20_1",))


@pytest.mark.parametrize("kind", [list, iter])
def test_batches_of_objects_end_by_their_bytes(kind):
    source, counts = opened(kind(list(bulky(40))))[0], []
    while (records := source.read(10_000)) is not None:
        counts.append(len(records))
    assert sum(counts) == 40
    assert max(counts) <= 13


def test_a_look_ahead_ends_by_its_bytes_and_not_as_the_input_does(monkeypatch):
    monkeypatch.setattr(base, "PEEK_BYTES", 10_500)
    source = opened(list(bulky(50, size=1000)))[0]
    assert [len(records) for records in source.peek(10_000)] == [11, 0]
    assert len(source.read(10_000)) == 50
