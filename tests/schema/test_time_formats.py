from datetime import datetime, timedelta

import numpy as np
import pytest
from reading import read_all

from stream_cluster import Detector, Engine
from stream_cluster.errors import UsageError

MOMENT = 1711893900  # 2024-03-31 14:05:00 UTC


def times(*written, **options):
    return read_all([{"t": text, "v": 1} for text in written], time="t", **options)


@pytest.mark.quick_cases(11)
@pytest.mark.parametrize(
    "written",
    [
        "2024-03-31T14:05:00Z",
        "2024-03-31T14:05:00.000000000",
        "2024-03-31 14:05",
        "2024-03-31T11:05:00-03:00",
        "2024-03-31 16:05:00+02",
        "2024-03-31 19:35:00 +0530",
        "2024-03-31 14:05:00,000",
        "2024-03-31 14:05:00 UTC",
        "2024-03-31 16:05:00.000 CEST",
        "2024-03-31 19:35:00 IST",
        "Sun Mar 31 10:05:00 EDT 2024",
        "Sun Mar 31 14:05:00 UTC 2024",
        "240331 140500",
        "20240331T140500Z",
        "20240331140500",
        "2024/03/31 14:05:00",
        "31/03/2024 14.05.00",
        "31/3/24 14:05",
        "3/31/2024 2:05 PM",
        "3/31/2024, 2:05:00\u202fPM",
        "31.03.2024 14:05",
        "31-Mar-2024 14:05:00",
        "31 March 2024 14:05",
        "March 31st, 2024 at 2:05 pm",
        "Sun, 31 Mar 2024 14:05:00 GMT",
        "Sun Mar 31 14:05:00 2024",
        "[31/Mar/2024:16:05:00 +0200]",
        MOMENT,
        float(MOMENT),
        str(MOMENT),
        MOMENT * 10**3,
        MOMENT * 10**6,
        MOMENT * 10**9,
    ],
)
def test_spellings_of_one_moment(written):
    assert times(written).times == [MOMENT]


def test_one_input_may_mix_the_forms_of_a_family():
    iso = times("2024-03-31T14:05:00.25Z", "2024-03-31 15:05:00+01:00", "2024-03-31", "later")
    assert iso.times == [MOMENT + 0.25, MOMENT, MOMENT - 50700]
    assert iso.reasons == {3: "t is not a time: 'later'"}
    assert times("31/03/2024 14:05", "31/03/2024").times == [MOMENT, MOMENT - 50700]


def test_day_and_month_are_never_guessed():
    with pytest.raises(UsageError, match=r"--time-format '%d/%m/%Y' or '%m/%d/%Y'"):
        times("01/02/1970", "02/02/1970")
    assert times("01/02/1970", time_format="%m/%d/%Y").times == [86400]
    assert times("02/01/1970", "13/01/1970").times == [86400, 12 * 86400]


def test_one_late_date_settles_the_order():
    assert times(*["02/01/1970"] * 500, "13/01/1970").times[0] == 86400


def test_spreadsheet_days_are_not_taken_for_seconds():
    with pytest.raises(UsageError, match="--time-format excel"):
        times(45382.5868055556)
    assert times(45382.5868055556, time_format="excel").times == [MOMENT]


def test_a_given_format():
    assert times("00:01:30", time_format="%H:%M:%S").times == [90]
    first, second = times("Feb 29 10:00:00", "Mar  1 10:00:00", time_format="%b %e %T").times
    assert second - first == 86400
    assert times(1500, time_format="ms").times == [1.5]
    assert times("1970_01_01 00:00:01.5", time_format="%Y_%m_%d %H:%M:%S.%f").times == [1.5]


@pytest.mark.parametrize("given", [None, "iso", "%Y", "%Q", "%H", "weekly"])
def test_what_is_no_time_names_the_option(given):
    with pytest.raises(UsageError, match="--time-format"):
        times("soon", time_format=given)


@pytest.mark.parametrize("first", range(6))
def test_a_time_does_not_depend_on_the_spelling_of_the_first(first):
    endings = ["Z", ".250Z", ".250125Z", ".250125999Z", ".25Z", ".250+01:00"]
    texts = [f"2024-02-29T23:59:58{ending}" for ending in endings[first:] + endings[:first]]
    expected = [datetime.fromisoformat(text).timestamp() for text in texts]
    invalid = ["2023-02-29T23:59:58" + endings[first], "2024-02-29T24:59:58" + endings[first]]
    read = times(*texts, *invalid)
    assert list(read.times) == expected
    assert len(read.rejects) == 2


def test_a_zones_name_may_change_with_the_season():
    assert times("2024-03-31 01:59:59 CET", "2024-03-31 03:00:00 CEST").times == [
        MOMENT - 47_101,
        MOMENT - 47_100,
    ]


def test_a_short_year_comes_first_where_the_last_number_counts_the_days():
    first, second = times("24/03/30 14:05:00", "24/03/31 14:05:00").times
    assert (first, second) == (MOMENT - 86_400, MOMENT)
    assert times("30/03/24 14:05:00", "31/03/24 14:05:00").times == [first, second]


def watched(path, line, count=300):
    """The times that `watch` finds in a log with a line each minute."""
    moments = (datetime(2024, 3, 31, 14, 5) + timedelta(minutes=i) for i in range(count))
    lines = (
        at.strftime(line).replace("EPOCH", str(MOMENT + 60 * i)) for i, at in enumerate(moments)
    )
    path.write_text(
        "".join(f"{line.replace('NUMBER', str(i % 7))}\n" for i, line in enumerate(lines))
    )
    return [verdict.time for verdict in Engine(Detector()).stream(path)]


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("line", "offset"),
    [
        ("%Y-%m-%d %H:%M:%S.250 CEST [17] LOG:  took NUMBER ms", 0.25 - 7200),
        ('{"timestamp": "%Y-%m-%d %H:%M:%S.250 CEST", "ms": NUMBER}', 0.25 - 7200),
        ("%a %b %d %H:%M:%S PDT %Y took NUMBER ms", 7 * 3600),
        ("%y%m%d %H%M%S 148 INFO took NUMBER ms", 0),
        ("%Y%m%d-%H:%M:%S INFO took NUMBER ms", 0),
        ("INFO [main] %Y-%m-%d %H:%M:%S,000 Server.java took NUMBER ms", 0),
        ("- node-NUMBER %Y-%m-%d-%H.%M.%S.000000 RAS KERNEL INFO corrected", 0),
        ("EPOCH,NUMBER.5", 0),
        ("%a %b %e %H:%M:%S took NUMBER ms", None),
        ("%m-%d %H:%M:%S.000 1702 D Window: took NUMBER ms", None),
        ("I%m%d %H:%M:%S.000000 1 main.go:12] took NUMBER ms", None),
    ],
)
def test_watch_finds_the_times_of_a_log(line, offset, tmp_path, caplog):
    found = watched(tmp_path / "app.log", line)
    assert set(np.diff(found)) == {60}
    assert offset is None or found[0] == MOMENT + offset
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%y/%m/%d %H:%M:%S INFO took NUMBER ms", "--time-format '%y/%m/%d %H:%M:%S'"),
        ("%Y-%m-%d %H:%M:%S CST took NUMBER ms", "CST names several time zones"),
        (
            '{"time": "%Y-%m-%d %H:%M:%S XYZT", "ms": NUMBER}',
            "cannot read",
        ),
        ('{"packets": EPOCH, "ms": NUMBER}', "--time packets"),
    ],
)
def test_watch_says_what_it_could_not_tell_of_the_times(line, cause, tmp_path, caplog):
    watched(tmp_path / "app.log", line)
    assert cause in caplog.text


def test_a_time_that_a_few_lines_mention_is_not_the_logs(tmp_path):
    lines = ["INFO expires on 2024-03-31 14:05:00", *["INFO served a page"] * 50]
    (tmp_path / "app.log").write_text("\n".join(lines))
    assert {one.time for one in Engine(Detector()).stream(tmp_path / "app.log")} == {None}
