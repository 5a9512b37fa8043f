"""Archives, folders, and the files of data frames and spreadsheets."""

import bz2
import io
import lzma
import tarfile
import uuid
import zipfile
from datetime import datetime
from decimal import Decimal

import fastavro
import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from reading import saved
from running import run

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError

FRAME = pl.DataFrame({"x0": [1.5, 2.5, 8.0], "x1": [1e-12, 4e-12, 1e-12]})
CSV = FRAME.write_csv().encode()


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def tarred(buffer):
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


AVRO_FIELDS = [{"name": name, "type": ["null", "double"]} for name in FRAME.columns]
AVRO_SCHEMA = {"type": "record", "name": "row", "fields": AVRO_FIELDS}
FILES = {
    "bz2": bz2.compress(CSV[:9]) + bz2.compress(CSV[9:]),
    "xz": lzma.compress(CSV),
    "zstd after a skippable frame": b"\x50\x2a\x4d\x18\x02\0\0\0ab" + zstandard.compress(CSV),
    "zip": zipped(
        {
            "b.parquet": written(FRAME[2:].write_parquet),
            "a.csv": FRAME[:2].write_csv(),
            "__MACOSX/._a": b"\0",
        }
    ),
    "arrow": written(FRAME.write_ipc),
    "arrow stream": written(FRAME.write_ipc_stream),
    "avro": written(
        lambda buffer: fastavro.writer(buffer, AVRO_SCHEMA, FRAME.to_dicts(), "deflate")
    ),
    "npy": written(lambda buffer: np.save(buffer, FRAME.to_numpy().astype(">f8", order="F"))),
    "npy with names": written(lambda buffer: np.save(buffer, FRAME.to_numpy(structured=True))),
    "xlsx": workbook(
        about=[["Made by hand"]],
        data=[["Pump test"], [], FRAME.columns, *FRAME.rows(), ["Total", 12]],
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_gives_the_same_events(tmp_path, kind):
    result = run(saved(tmp_path, FILES[kind]), features="x0,x1")
    assert result.rejects == []
    assert (result.positions, result.centre) == ([0, 1, 2], pytest.approx([4, 2e-12], abs=1e-20))


def test_an_arrow_stream_need_not_mark_its_end(tmp_path, caplog):
    assert run(saved(tmp_path, FILES["arrow stream"][:-8])).positions == [0, 1, 2]
    assert not caplog.text
    with pytest.raises(UsageError, match="cut short"):
        run(saved(tmp_path, FILES["arrow stream"][:-12]))


@pytest.mark.parametrize("kind", [kind for kind in FILES if kind != "arrow stream"])
def test_a_file_that_is_cut_short_is_one_clear_error(tmp_path, kind):
    with pytest.raises(UsageError, match=r"cut short|not a readable"):
        run(saved(tmp_path, FILES[kind][:-20]))


def test_a_sheet_is_chosen_by_its_title(tmp_path):
    path = saved(
        tmp_path, workbook(a=[["v"], [1], [2]], b=[["at", "v"], [datetime(1970, 1, 2), 7]])
    )
    assert run(path, records="b", time="at").times == [86_400]
    with pytest.raises(UsageError, match=r"no sheet 'c'\. Sheets: 'a', 'b'"):
        run(path, records="c")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "old Excel workbook.*save it as xlsx"),
        (b'<?xml version="1.0"?>\n<rows><row x="1"/></rows>', "XML.*convert it"),
        (written(tarred), "tar archive; unpack it"),
        (b"@relation r\n@attribute a numeric\n@data\n{0 5}\n{0 7}\n", "sparse ARFF"),
        (zipped({"inner.zip": FILES["zip"]}), "archive inside an archive"),
        (written(lambda buffer: np.save(buffer, np.array([{}]))), "not a readable NumPy file"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        run(saved(tmp_path, content))


def test_odd_parquet_columns(tmp_path, capfd):
    table = pa.table(
        {
            "at": pa.array([0, 60_000_000], pa.timestamp("us", "+05:30")),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2], [3, 6]])),
            "json": pa.array(['{"a": 1}', "{}"], pa.json_()),
            "wide": pa.array([Decimal(1), Decimal(2)], pa.decimal256(60, 2)),
            "never": pa.array([0, 2_000_000_000], pa.int32()).cast(pa.date32()),
            "inner": pa.array([{"at": 0}, {"at": 2**62}], pa.struct([("at", pa.timestamp("ms"))])),
            "uuid": pa.array([uuid.UUID(int=5).bytes] * 2, pa.uuid()),
            "bytes": [b"web", b"\xff\x00"],
        }
    )
    path = saved(tmp_path, written(lambda buffer: pq.write_table(table, buffer)))
    result = run(path, "uuid,bytes,never", time="at")
    identifier = "00000000-0000-0000-0000-000000000005"
    assert result.rows == [(identifier, "web", "1970-01-01"), (identifier, "0xff00", None)]
    assert (result.times, result.centre) == ([0, 60], [2, 4])
    assert "panicked" not in capfd.readouterr().err


def test_a_folder_is_its_files_in_order_with_their_partitions(tmp_path):
    def add(name, content):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    add("city=San%20Jose/part-1.parquet", written(FRAME[1:2].write_parquet))
    add("city=San%20Jose/part-0.csv", FRAME[:1].write_csv().encode())
    add("city=__HIVE_DEFAULT_PARTITION__/part-0.parquet", written(FRAME[2:].write_parquet))
    add("_SUCCESS", b"\0")
    add("city=San%20Jose/.part-0.crc", b"\0")
    rows = [("San Jose", "1.5"), ("San Jose", "2.5"), (None, "8.0")]
    found = run(tmp_path / "data", "city,x0", features="x0").rows
    assert [(city, float(x)) for city, x in found] == [(city, float(x)) for city, x in rows]

    def positions():
        engine = Engine(OnlineKMeans(1), state=tmp_path / "state")
        return [verdict.position for verdict in engine.stream(tmp_path / "data")]

    assert positions() == [0, 1, 2]
    add("city=zug/part-0.csv", CSV)
    assert positions() == [3, 4, 5]


@pytest.mark.parametrize("options", [{}, {"compression": "lz4"}, {"use_legacy_format": True}])
def test_an_arrow_stream_may_replace_its_dictionaries(tmp_path, options):
    shops = [["a", "b"], ["a", "b"], ["c"], ["c"], ["c"], ["b", "d"]]
    batches = [
        pa.record_batch({"shop": pa.array(some).dictionary_encode(), "v": [1.5] * len(some)})
        for some in shops
    ]
    path, options = tmp_path / "input", pa.ipc.IpcWriteOptions(**options)
    with pa.ipc.new_stream(path, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert run(path, "shop", format="arrow").rows == [(shop,) for some in shops for shop in some]
