"""Generated look-alikes of files that instruments and services really write."""

import gzip
import json
import random
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from reading import read_all, saved

from stream_cluster import Detector, Engine, IncrementalDBSCAN


def hours(count):
    return [datetime(2021, 5, 9, 18) + timedelta(hours=hour) for hour in range(count)]


def test_an_earthquake_feed_is_newest_first_with_sparse_columns(tmp_path):
    rng = random.Random(0)
    rows = [
        f"{when:%Y-%m-%dT%H:%M:%S}.120Z,{rng.uniform(-60, 60):.4f},{rng.uniform(-180, 180):.4f},"
        f'{rng.randint(3, 90) if i % 3 else ""},"{i}km N of Town, Region"\n'
        for i, when in enumerate(reversed(hours(90)))
    ]
    text = "time,latitude,longitude,stations,place\n" + "".join(rows)
    path = saved(tmp_path, gzip.compress(text.encode()), "quakes.csv.gz")
    assert read_all(path).schema.terms == ("latitude", "longitude")
    verdicts = Engine(IncrementalDBSCAN(1, window="1d"), time="time").stream(path)
    assert [verdict.position for verdict in verdicts] == list(reversed(range(90)))
    outcome = read_all(path, time="time", sort=True)
    assert outcome.positions == list(reversed(range(90)))


def test_a_gas_sensor_export_has_decimal_commas_and_a_missing_marker(tmp_path):
    rows = [
        f"{when:%d/%m/%Y;%H.%M.%S};{'-200,0' if i % 40 == 7 else f'{i % 9},5'};"
        f"{-200 if i % 2 else i % 13};0,{7000 + i % 7};;\r\n"
        for i, when in enumerate(hours(120))
    ]
    path = saved(tmp_path, "Date;Time;CO(GT);NO2(GT);AH;;\r\n" + "".join(rows) + ";;;;;;\r\n" * 30)
    marked = read_all(path, missing=-200, time="Date,Time", incomplete="reject")
    assert marked.schema.terms == ("CO(GT)", "AH")
    assert marked.reasons == dict.fromkeys([7, 47, 87], "CO(GT) is missing (-200)")
    plain = read_all(path, missing=-999)
    assert (len(plain.rows), plain.rows[1], plain.rejects) == (120, [1.5, -200, 0.7001], [])
    assert read_all(path).schema.terms == marked.schema.terms
    assert marked.times[0] == (hours(1)[0] - datetime(1970, 1, 1)).total_seconds()


def test_a_pump_rig_has_semicolons_and_names_with_spaces(tmp_path):
    rows = [f"{when};0.02{i % 7};32.{i % 3}\r\n" for i, when in enumerate(hours(20))]
    path = saved(tmp_path, "datetime;Vibration;Volume Flow Rate\r\n" + "".join(rows))
    assert read_all(path).schema.terms == ("Vibration", "Volume Flow Rate")
    assert read_all(path, features="volume flow rate").rows[:2] == [[32.0], [32.1]]


@pytest.mark.parametrize("live", [False, True])
def test_a_load_test_log_mixes_kinds_of_record_and_steps_back_in_time(tmp_path, live):
    records = [{"type": "Metric", "data": {"name": name}, "metric": name} for name in "ab"]
    for i in range(120):
        data = {"time": f"2025-01-02T03:04:{i // 2 - (i % 10 == 9):02}.5-03:00", "value": i % 7}
        records.append({"metric": "ab"[i % 2], "type": "Point", "data": data})
    path = saved(tmp_path, "\n".join(map(json.dumps, records)))
    outcome = read_all(
        iter(records) if live else path,
        features="data.value",
        time="data.time",
        key="metric",
    )
    assert len(outcome.rows) == 120
    assert outcome.reasons == dict.fromkeys([0, 1], "data.value is missing")


@pytest.mark.parametrize(
    "pattern",
    ["%d %b %Y %H:%M:%S", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%c", "%Y%m%dT%H%M%S"],
)
def test_a_written_date_is_found_as_the_time(pattern):
    rows = [{"seen": f"{when:{pattern}}", "x": i % 7 / 2} for i, when in enumerate(hours(60))]
    outcome = read_all(rows, request={"needs": Detector.needs})
    assert outcome.schema.terms == ("x",)
    assert outcome.times == [(when - datetime(1970, 1, 1)).total_seconds() for when in hours(60)]


def test_a_time_that_may_have_the_day_or_the_month_first_is_not_dropped_in_silence(caplog):
    rows = [{"seen": f"{when:%d/%m/%Y %H:%M}", "x": i % 7 / 2} for i, when in enumerate(hours(30))]
    assert not read_all(rows, request={"needs": Detector.needs}).times
    assert "--time-format '%d/%m/%Y %H:%M'" in caplog.text and "--time seen" in caplog.text


@pytest.mark.parametrize("ending", ["", " within 3 days"])
def test_sentences_under_one_name_are_one_column(ending, tmp_path):
    lines = [f"my {thing} has not come{ending}" for thing in ["card", "refund", "new card"] * 9]
    path = saved(tmp_path, "\n".join(["text", *lines]), "queries.csv")
    assert read_all(path, keep="text").copied == [{"text": json.dumps(line)} for line in lines]


def test_a_structured_array_may_have_times_in_seconds():
    array = np.rec.fromarrays([np.array(hours(20), "M8[s]"), np.arange(20) / 2], names="t,x")
    assert np.diff(read_all(array, time="t").times).tolist() == [3600] * 19


@pytest.mark.parametrize("options", [{}, {"features": "took"}, {"time": "t", "sort": True}])
def test_a_column_of_durations_is_a_measurement_in_seconds(options):
    seconds = [i * 3 % 7 / 4 for i in range(30)]
    frame = pl.DataFrame({"t": hours(30), "took": [timedelta(seconds=one) for one in seconds]})
    assert read_all(frame, **options).rows == [[one] for one in seconds]
