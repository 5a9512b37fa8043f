"""Logs that look like tables, and the rows of a table that are no records."""

import logging
import random
from datetime import UTC, datetime, timedelta

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import read_all, saved

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.formats.base import Known
from stream_cluster.formats.earlier import Earlier
from stream_cluster.formats.reader import read_stream
from stream_cluster.options import Reading

MESSAGES = ["user {} signed in", "request served in {} ms", "cache miss {}, reloading"]
TAGS = ["os,thread", "os,thread", "gc", "gc,heap,exit"]
ACCESS = '10.0.0.1 - - [02/Jan/2026:03:04:05 +0000] "GET /a HTTP/1.1" 200 {id}'
LOGS = {
    "pipes": "20260102-03:04:{s}:{id}|Step_LSC|30002312|{message}",
    "spaced pipes": "2026-01-02 03:04:{s} | auth | {id} | {message}",
    "id first": "{id}|2026-01-02 03:04:{s}|{message}",
    "tabs": "17000000{s}\t{id}\tweb\t{message}",
    "semicolons": "2026-01-02 03:04:{s};{id};{message}",
    "uptime and tags": "[0.0{s}s][info][{tags}] {message}",
    "time and tags": "[2026-01-02T03:04:{s}.123+0000][info][{tags}] {message}",
    "router": "<189>{id}: *Mar  1 18:46:{s}.123: %SYS-5-CONFIG_I: {message}",
    "firewall": '<189>date=2026-01-02 time=03:04:{s} devname=fw msg="{message}"',
    "epoch": "<134>1 17000000{s}.123456 gate events {message}",
    "commas": "<14>2026/01/02 03:04:{s},{id},TRAFFIC,{message}",
}


def lines_of(forms, count=120):
    rng = random.Random(0)
    messages = [rng.choice(MESSAGES).format(rng.randrange(99)) for _ in range(count)]
    values = ({"s": f"{n % 60:02}", "id": rng.randrange(100, 999)} for n in range(count))
    lines = [
        forms[n % len(forms)].format(message=messages[n], tags=rng.choice(TAGS), **own) + "\n"
        for n, own in enumerate(values)
    ]
    return "".join(lines), messages


@pytest.mark.parametrize("name", LOGS)
def test_a_log_keeps_every_line_and_its_message(tmp_path, name):
    text, messages = lines_of([LOGS[name]])
    outcome = read_all(saved(tmp_path, text), keep="message")
    assert outcome.schema.terms == ("words(message)",)
    assert all(own in row["message"] for own, row in zip(messages, outcome.copied, strict=True))


@pytest.mark.parametrize(
    ("usual", "field"),
    [
        (ACCESS, "message"),
        ("<14>Mar  1 18:46:{s} host app[1]: {message}", "message"),
        ('level=info msg="{message}"', "msg"),
    ],
)
def test_many_lines_of_another_form_are_not_rejected(tmp_path, usual, field):
    text, messages = lines_of([usual, usual, "<11>2026/01/02 03:04:{s} [error] {message}"])
    outcome = read_all(saved(tmp_path, text), keep=field)
    assert len(outcome.rows) == len(messages) and messages[-1] in outcome.copied[-1][field]


def test_a_banner_does_not_hide_an_access_log(tmp_path):
    text = "starting a worker process\n" * 40 + lines_of([ACCESS])[0]
    assert read_all(saved(tmp_path, text)).schema.terms == ("bytes",)


@pytest.mark.parametrize(
    "form",
    [
        "2026-01-02 03:04:{s},{id}.5,{message}",
        "2026-01-02 03:04:{s},{id},Guest bed room",
        "17000000{s}000,{id},home,Thread Group 1-{s}",
    ],
)
def test_a_table_without_a_header_may_still_end_in_words(tmp_path, form):
    text = lines_of([form])[0].replace(", ", " ")
    assert read_all(saved(tmp_path, text)).schema.terms == ("x1",)


@pytest.mark.parametrize("batch_size", [3, 1000])
def test_vmstat_has_an_idle_time_and_repeats_its_header(tmp_path, batch_size):
    header = "procs ---memory--- ----cpu----\n r  b   free  cache us sy id wa\n"
    rows = [
        [n % 3, 0, 8000 + n * 7 % 50, 900, n * 5 % 17, 3, 97 - n * 5 % 17, 0] for n in range(63)
    ]
    text = "".join(
        header * (n % 21 == 0) + f" {' '.join(map(str, row))}\n" for n, row in enumerate(rows)
    )
    outcome = read_all(saved(tmp_path, text), batch_size)
    assert (outcome.rows, outcome.positions, outcome.rejects) == (rows, list(range(63)), [])


def test_joined_files_and_timed_headers_repeat_too(tmp_path):
    joined = read_all(saved(tmp_path, "\ufeffx,y\r\n1.5,2\r\n3.5,4\r\n" * 2))
    assert (joined.rows, joined.rejects) == ([[1.5, 2], [3.5, 4]] * 2, [])
    block = "10:00:0{0} CPU %usr %idle\n10:00:0{0} all 1.5 98.5\n10:00:0{0} all 2.5 97.5\n\n"
    timed = read_all(saved(tmp_path, "".join(map(block.format, range(4)))))
    assert (timed.rows, timed.rejects) == ([[1.5, 98.5], [2.5, 97.5]] * 4, [])


@pytest.mark.parametrize(
    "footer", ["Total,,600.5\n", '"GRAND TOTAL:",,600.5', ",Summe,600.5\n,,\n", "Sum,,9\nMean,,3\n"]
)
def test_totals_below_a_table_are_left_out_and_said(tmp_path, caplog, footer):
    caplog.set_level(logging.INFO)
    outcome = read_all(saved(tmp_path, "shop,till,sales\na,x,1.5\nb,y,2.5\nc,z,4\n" + footer))
    assert (outcome.rows, outcome.rejects) == ([[1.5], [2.5], [4]], [])
    assert "at the table's end is no record" in caplog.text


def test_total_may_be_a_value_like_any_other(tmp_path):
    assert len(read_all(saved(tmp_path, "kind,v\n" + "used,1.5\ntotal,4\n" * 3)).rows) == 6
    assert len(read_all(saved(tmp_path, "film,v\nUp,1.5\nTotal Recall,4\n")).rows) == 2


def test_a_run_resumes_after_rows_that_were_no_records(tmp_path):
    text, state = "k,v\na,1.5\nk,v\nb,2.5\nTotal,4\n", tmp_path / "state"
    assert Engine(OnlineKMeans(1), state=state).run(saved(tmp_path, text)).events == 2
    path = saved(tmp_path, text.replace("Total,4", "c,3.5\nTotal,7.5"))
    assert [one.position for one in Engine(OnlineKMeans(1), state=state).stream(path)] == [2]


def test_rows_that_an_earlier_release_counted_stay_records():
    text, known = (
        b"k,v\na,1.5\nk,v\nb,2.5\nk,v\nc,3.5\nTotal,7.5\n",
        Known(earlier=Earlier(records=3)),
    )
    batches = filter(None, read_stream(iter([text]), Reading(), known))
    rows = [row for records in batches for row in records.texts(range(len(records)))]
    assert rows == ["a,1.5", "k,v", "b,2.5", "c,3.5"]


def test_the_entries_of_a_parquet_map_are_fields(tmp_path):
    labels = [[("host", "ab"[n % 2]), ("k8s.pod", "p")] if n else None for n in range(9)]
    values = [[(7, n * n / 2)] for n in range(9)]
    table = {
        "labels": pa.array(labels, pa.map_(pa.string(), pa.string())),
        "values": pa.array(values, pa.map_(pa.int32(), pa.float64())),
    }
    pq.write_table(pa.table(table), path := tmp_path / "maps.parquet")
    outcome = read_all(path, where=["labels.host=a", "labels.k8s.pod=p"])
    assert (outcome.schema.terms, outcome.rows) == (("values.7",), [[2], [8], [18], [32]])


def test_a_duration_in_a_workbook_is_seconds(tmp_path):
    book, seconds = openpyxl.Workbook(), [90, 30 * 3600, 1.5]
    for row in [["job", "took"], *(["a", timedelta(seconds=one)] for one in seconds)]:
        book.active.append(row)
    book.save(path := tmp_path / "jobs.xlsx")
    assert read_all(path).rows == [[one] for one in seconds]


@pytest.mark.parametrize("freq", ["D", "M", "Q", "Q-MAR", "Y-JUN", "W", "W-WED", "h", "min"])
def test_a_pandas_period_is_the_time_at_which_it_begins(tmp_path, freq):
    periods = pd.period_range("2023-11-15", periods=4, freq=freq)
    frame = pd.DataFrame({"when": periods, "v": [1.5, 2, 0, 1]})
    frame.to_parquet(path := tmp_path / "periods.parquet")
    starts = [datetime.timestamp(one.start_time.replace(tzinfo=UTC)) for one in periods]
    assert read_all(path, time="when").times == read_all(frame, time="when").times == starts
