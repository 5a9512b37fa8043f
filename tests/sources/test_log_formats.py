"""Logs as servers, daemons and container runtimes write them."""

import json
from datetime import UTC, datetime

import pytest
from crc32c import crc32c
from reading import opened, saved
from running import run

from stream_cluster import Detector, Engine, OnlineKMeans
from stream_cluster.errors import UsageError
from stream_cluster.formats import streams
from stream_cluster.formats.catalogue import read_messages, settle_format
from stream_cluster.formats.earlier import Earlier
from stream_cluster.formats.records import Wanted
from stream_cluster.options import Reading
from stream_cluster.sources.position import FilePosition

NOON = datetime(2024, 3, 5, 12, tzinfo=UTC).timestamp()
WHEN = "[05/Mar/2024:14:00:00 +0200]"


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def test_access_logs(tmp_path):
    lines = {
        f'10.0.0.1 - ann {WHEN} "GET /a?b=1 HTTP/1.0" 200 512': (
            "10.0.0.1",
            "GET",
            "/a?b=1",
            "200",
            "512",
            None,
            None,
        ),
        f'::1 - - {WHEN} "HEAD /a b HTTP/2.0" 304 - "http://r/" "curl \\"8\\""': (
            "::1",
            "HEAD",
            "/a b",
            "304",
            "0",
            "http://r/",
            'curl \\"8\\"',
        ),
        f'shop:443 10.0.0.2 - Ann Lee {WHEN} "POST / HTTP/1.1" 500 7 "-" "x" 0.25': (
            "10.0.0.2",
            "POST",
            "/",
            "500",
            "7",
            "-",
            "x",
        ),
        f'10.0.0.3 - "" {WHEN} "\\x16\\x03" 400 1 "-" "-"': (
            "10.0.0.3",
            "-",
            "\\x16\\x03",
            "400",
            "1",
            "-",
            "-",
        ),
    }
    cut = f'10.0.0.1 - - {WHEN} "GET / HTTP/1.1" 200 512 "-" "cur'
    path = saved(tmp_path, text([*lines, cut]))
    result = run(
        path, "client,method,path,status,bytes,referrer,agent", features="bytes", time="time"
    )
    assert (result.rows, result.times) == (list(lines.values()), [NOON] * 4)
    assert [(one["position"], one["reason"][:26]) for one in result.rejects] == [
        (4, "not a line of an access lo")
    ]


SYSLOG = {
    "Mar  5 12:00:00 web sshd[41]: a: b": ("web", "sshd", "41", "a: b"),
    "Mar  5 12:00:00 web kernel: [ 1.5] up": ("web", "kernel", None, "[ 1.5] up"),
    "Mar  5 12:00:00 web last message repeated": ("web", None, None, "last message repeated"),
    "<34>Mar  5 12:00:00 db su(pam)[7]: no": ("db", "su(pam)", "7", "no"),
    "<13>Mar  5 12:00:00 cron: local": (None, "cron", None, "local"),
    "2024-03-05T13:00:00.000001+01:00 db postfix/smtp[9]: sent": (
        "db",
        "postfix/smtp",
        "9",
        "sent",
    ),
    "<165>1 2024-03-05T12:00:00Z db app - ID47 - \ufeffplain": ("db", "app", None, "plain"),
    '70 <14>1 2024-03-05T12:00:00Z - app 8 - [a@1 k="\\]\\""][b] data': (None, "app", "8", "data"),
}


def test_syslog_in_its_three_forms(tmp_path):
    result = run(saved(tmp_path, text([*SYSLOG, "-- Reboot --"])), "host,program,pid,message")
    assert result.rows == [*SYSLOG.values(), (None, "app", "8", "-- Reboot --")]
    assert not result.rejects


def test_a_priority_is_a_facility_and_a_severity(tmp_path):
    path = saved(tmp_path, text(line for line in SYSLOG if line.startswith(("<34>", "<165>"))))
    assert run(path, "facility,severity").rows == [("auth", "crit"), ("local4", "notice")]


def test_logfmt(tmp_path):
    lines = [
        'level=info msg="took=9 \\"a\\"\\tb" took=900ms url=/?x=1',
        "took=1.2s level=warn url= msg=plain cached",
        'took=7s took=1m0.3s msg="" level=error',
        'level=info took=1s msg="cut o',
    ]
    result = run(saved(tmp_path, text(lines)), "level,msg,url", features="took")
    assert result.rows == [
        ("info", 'took=9 "a"\tb', "/?x=1"),
        ("warn", "plain", None),
        ("error", None, None),
    ]
    assert result.centre == [pytest.approx((0.9 + 1.2 + 60.3) / 3)]
    assert [one["position"] for one in result.rejects] == [3]


def test_zeek_has_no_quoting_and_may_change_its_fields(tmp_path):
    head = "#separator \\x09\n#unset_field\t-\n#fields\t{}\n#types\tx\n"
    first = head.format("ts\tagent\tbytes") + '1.5\t"a b\t10\n2.5\t-\t20\n3.5\tshort\n#close\tx\n'
    result = run(
        saved(tmp_path, first + head.format("bytes\tagent") + "30\t(empty)\n"),
        "agent,bytes",
        features="bytes",
    )
    assert result.rows == [('"a b', "10"), (None, "20"), (None, "30")]
    assert [one["position"] for one in result.rejects] == [2]


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_w3c(tmp_path, gap):
    rows = [["2024-03-05", "12:00:00", '"a ""b"""', "5"], ["2024-03-05", "12:00:01", "-", "7"]]
    head = "#Version: 1.0\n#Fields: date time cs(User-Agent) time-taken\n"
    path = saved(tmp_path, "".join(head + gap.join(row) + "\r\n" for row in rows))
    result = run(path, "cs(User-Agent)", time="date,time")
    assert result[:2] == ([('a "b"',), (None,)], [NOON, NOON + 1])
    assert (result.centre, result.rejects) == ([6], [])


@pytest.mark.parametrize(
    "lead",
    [
        "2024-03-05 12:00:00,000 ",
        "2024-03-05T13:00:00+01:00\t",
        "[2024-03-05 12:00:00.000] ",
        "2024/03/05 12:00:00 ",
        "2024-03-05 12:00:00.000 | ",
        "[Tue Mar 05 12:00:00.000000 2024] ",
        "05-Mar-2024 12:00:00.000 ",
        "\x1b[2m2024-03-05T12:00:00Z\x1b[0m ",
    ],
)
def test_any_other_log_is_a_message_and_its_time(tmp_path, lead):
    messages = [f"INFO worker: job {n} done, in {n % 7} ms" for n in range(30)]
    result = run(
        saved(tmp_path, text(lead + message for message in messages)), "message", time="time"
    )
    assert result[:2] == ([(message,) for message in messages], [NOON] * 30)


# Each entry, as the records that it is cut into.
ENTRIES = [
    ["INFO all is well"],
    [
        "ERROR it failed",
        "java.lang.IllegalStateException: no",
        "\tat a.B.c(B.java:1)\nCaused by: x\n\t... 3 more",
    ],
    [
        "ERROR it failed",
        "Traceback (most recent call last):",
        '  File "a.py", line 1\n    f()',
        "KeyError: 7",
    ],
    ["ERROR it failed", "goroutine 1 [running]:", "main.main()\n\t/app/main.go:5 +0x1d"],
    ["up", "Killed", "WARN with a level", "\tat a.B.c(B.java:1)", "\tat a.B.d(B.java:2)"],
]
TRACED = [record for entry in ENTRIES for record in entry]
SECONDS = [second for second, entry in enumerate(ENTRIES) for _ in entry]


def traced_log(lead="2024-03-05 12:00:0{} "):
    return text(lead.format(second) + "\n".join(entry) for second, entry in enumerate(ENTRIES))


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("block", [7, 100, 10_000])
@pytest.mark.parametrize("sort", [False, True])
def test_lines_without_a_time_are_judged_at_the_time_above(tmp_path, monkeypatch, block, sort):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    result = run(saved(tmp_path, traced_log()), "message", time="time", sort=sort, batch_size=2)
    assert result.rows == [(message,) for message in TRACED]
    assert (result.times, result.rejects) == ([NOON + second for second in SECONDS], [])


@pytest.mark.parametrize(
    ("lead", "options"),
    [
        ("2024-03-05T12:00:0{0}Z web{0} app[1]: ", {"format": "syslog"}),
        (
            "web{0} at 170964000{0}: ",
            {"pattern": r"^(?P<host>\w+) at (?P<time>\d+): (?P<message>.*)"},
        ),
    ],
)
def test_a_trace_has_the_host_of_the_line_above(tmp_path, lead, options):
    result = run(saved(tmp_path, traced_log(lead)), "host,message", time="time", **options)
    assert result.rows == [(f"web{n}", one) for n, one in zip(SECONDS, TRACED, strict=True)]
    assert result.times == [NOON + second for second in SECONDS]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_record_of_text_without_a_time_takes_the_one_before(batch_size):
    records = [{"message": f"job {n} is now done", "t": NOON + n} for n in range(8)]
    for untimed in (0, 4, 5):
        del records[untimed]["t"]
    result = run(records, time="t", batch_size=batch_size)
    assert result.times == [NOON + n for n in (1, 2, 3, 3, 3, 6, 7)]
    assert [(one["position"], one["reason"]) for one in result.rejects] == [(0, "t is missing")]


def test_a_trace_does_not_repeat_the_measurement_above(tmp_path):
    path = saved(tmp_path, "12:00:00 5 ms slow\n\tat a.B.c(B.java:1)\n12:00:01 7 ms slow\n")
    result = run(path, pattern=r"^(?P<time>\S+) (?P<ms>\d+) ms (?P<message>.*)", features="ms")
    assert (result.centre, [one["reason"] for one in result.rejects]) == ([6], ["ms is missing"])


def test_an_indented_file_is_not_one_event(tmp_path):
    assert (
        len(run(saved(tmp_path, text(["  some words, indented"] * 5 + ["  no more"] * 5))).rows)
        == 10
    )


STAMP = "2024-03-05T12:00:00.000000000Z"


def docker(line):
    parts = [line[:9], line[9:] + "\n"] if len(line) > 30 else [line + "\n"]
    return "\n".join(json.dumps({"log": part, "stream": "stdout", "time": STAMP}) for part in parts)


def cri(line):
    start = f"{STAMP} stdout"
    return f"{start} P {line[:9]}\n{start} F {line[9:]}" if len(line) > 30 else f"{start} F {line}"


WRAPPERS = {
    "docker": docker,
    "cri": cri,
    "compose": lambda line: f"\x1b[36mweb-1  | \x1b[0m{STAMP} {line}",
    "kubectl": lambda line: f"[pod/web-5d/app] {STAMP} {line}",
    "timestamps": lambda line: f"{STAMP} {line}",
}
LINES = {
    "jsonl": '{{"path": "/some/page", "bytes": {}}}',
    "access": f'10.0.0.1 - - {WHEN} "GET /some/page HTTP/1.1" 200 {{}}',
    "logfmt": "level=info path=/some/page bytes={}",
}


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("inner", LINES)
def test_containers_wrap_any_format(tmp_path, wrapper, inner):
    lines = [*map(LINES[inner].format, (1, 2, 3)), "", "oops", LINES[inner].format(4)]
    result = run(
        saved(tmp_path, text(map(WRAPPERS[wrapper], lines))),
        "path,bytes",
        features="bytes",
        time="time",
    )
    assert result[:2] == ([("/some/page", size) for size in "1234"], [NOON] * 4)
    assert [one["position"] for one in result.rejects] == [3]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_containers_cut_stack_traces_as_a_file_does(tmp_path, wrapper):
    path = saved(tmp_path, text(map(WRAPPERS[wrapper], text(TRACED).splitlines())))
    expected = ([(one,) for one in TRACED], [NOON] * len(TRACED))
    assert run(path, "message", time="time")[:2] == expected


@pytest.mark.parametrize("block", [50, 10_000])
@pytest.mark.parametrize("wrapper", ["cri", "docker"])
def test_the_parts_of_a_long_line_join_by_stream(tmp_path, monkeypatch, wrapper, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    out, err = (WRAPPERS[wrapper](LINES["jsonl"].format(n)).splitlines() for n in (100, 200))
    err = [part.replace("stdout", "stderr") for part in err]
    short = WRAPPERS[wrapper]('{"bytes": 3}').replace("stdout", "stderr")
    lines = [out[0], short, out[1], err[0], out[0], err[1], out[1]]
    result = run(saved(tmp_path, text(lines)), "stream,bytes", features="bytes")
    assert result.rows == [("stderr", "3"), ("stdout", "100"), ("stderr", "200"), ("stdout", "100")]


def test_a_pattern_names_the_fields(tmp_path):
    path = saved(tmp_path, "job a: 5 ms\n\tat a.B.c(B.java:1)\njob b: 7 ms\nsomething else\n")
    result = run(path, "job", pattern=r"job (?P<job>\w+): (?<ms>\d+) (ms|s)")
    assert (result.rows, result.centre) == ([("a",), ("b",)], [6])
    assert [one["reason"] for one in result.rejects] == ["the line does not match --pattern"] * 2


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?P<a>", "not a valid regular expression: unclosed group"),
        ("(?P<a>x)(?=y)", "look-around"),
        (r"(\d+)", "needs a named group"),
        ("job", "needs a named group"),
        ("(?P<a>(a+)+b)", "matches none of the first lines, such as 'aaa"),
    ],
)
def test_a_useless_pattern_stops_the_run(tmp_path, pattern, message):
    with pytest.raises(UsageError, match=message):
        run(saved(tmp_path, "a" * 10_000 + "\n"), pattern=pattern)


@pytest.mark.parametrize(
    ("content", "keep", "first"),
    [
        (
            'text,category\n"Where is my card, 2 weeks on?",card\nTop up 5 pounds now,money\n',
            "category",
            "card",
        ),
        ("time,level,message\n2024-03-05 12:00:00,INFO,all is well\n", "level", "INFO"),
        ("2024-03-05 12:00:00 web 1.5\n2024-03-05 12:00:01 db 2.5\n", "x2", "web"),
        ("host | load\nweb-1 | 1.5\nweb-2 | 2.5\n", "host", "web-1"),
        (f"{STAMP} 1.5 2\n{STAMP} 2.5 3\n", "x2", "2"),
    ],
)
def test_a_table_is_not_taken_for_a_log(tmp_path, content, keep, first):
    assert run(saved(tmp_path, content), keep).rows[0] == (first,)


LOGS = {
    "access": ("", LINES["access"]),
    "logfmt": ("", LINES["logfmt"]),
    "syslog": ("", "Mar  5 12:00:00 web app[1]: sent {} bytes"),
    "text": ("", "2024-03-05 12:00:00 sent {} bytes"),
    "zeek": ("#fields\tpath\tbytes\n", "/\t{}"),
    "w3c": ("#Fields: path bytes\n", "/ {}"),
    "docker:logfmt": (
        "",
        json.dumps({"log": "a=b bytes={}\n", "stream": "stdout", "time": STAMP}).join("{}"),
    ),
}


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("name", LOGS)
def test_a_grown_log_resumes(tmp_path, name):
    head, line = LOGS[name]
    positions = []
    for count in (1, 4, 9):
        path = saved(tmp_path, head + text(map(line.format, range(50, 50 + 3 * count, 3))))
        engine = Engine(OnlineKMeans(1), state=tmp_path / "state")
        positions += [verdict.position for verdict in engine.stream(path)]
    assert positions == list(range(9))


def test_a_position_that_counted_traces_with_their_lines_resumes(tmp_path):
    first_lines = [f"2024-03-05 12:00:0{n} {entry[0]}" for n, entry in enumerate(ENTRIES[:4])]
    digest = crc32c(text(first_lines).encode())
    position = FilePosition(4, 4, digest, last_size=200, earlier=Earlier(records=4))
    source = opened(saved(tmp_path, traced_log()))[0]
    source.seek(position.to_json())
    records = source.read(3)
    assert records.positions.to_list() == [4, 5, 6]
    assert [record["message"] for record in records.parsed(range(3))] == [*ENTRIES[3][1:], "up"]


def json_log(name="message"):
    entries = [
        [json.dumps({"ts": NOON + n, "host": f"web{n}", "ms": 5 + n, name: f"step {n} has failed"})]
        for n in range(3)
    ]
    entries[1] += ["Traceback (most recent call last):", "  one", "  two", "KeyError: 7"]
    return [line for entry in entries for line in entry]


@pytest.mark.parametrize(
    ("name", "block", "sort", "wrap"),
    [
        ("message", 10_000, False, str),
        ("msg", 7, False, str),
        ("event", 100, True, str),
        ("message", 100, False, cri),
    ],
)
def test_a_trace_in_a_json_log_is_judged_under_the_line_above(
    tmp_path, monkeypatch, name, block, sort, wrap
):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    path = saved(tmp_path, text(map(wrap, json_log(name))))
    result = run(
        path, f"host,{name}", features=f"words({name})", time="ts", sort=sort, batch_size=2
    )
    trace = ["Traceback (most recent call last):", "  one\n  two", "KeyError: 7"]
    assert result.rows[2:5] == [("web1", message) for message in trace]
    assert (result.times, result.rejects) == ([NOON + n for n in (0, 1, 1, 1, 1, 2)], [])


@pytest.mark.parametrize("features", ["ms", "category(host)"])
def test_a_trace_in_a_json_log_is_rejected_if_the_message_is_not_read(tmp_path, features):
    result = run(saved(tmp_path, text(json_log() + json_log()[:2])), features=features)
    assert [one["position"] for one in result.rejects] == [2, 3, 4]


def test_watch_judges_a_trace_that_has_none_of_the_measurements(tmp_path):
    line = json.dumps({"msg": "it is done", "a": 1.5, "b": 2.5, "c": 3.5})
    path = saved(tmp_path, text([line] * 5 + ["KeyError: 7", line]))
    assert [verdict.position for verdict in Engine(Detector()).stream(path)] == list(range(7))


def test_a_torn_json_line_is_no_message(tmp_path):
    path = saved(tmp_path, text([*json_log()[:2], '{"message": "step 2 ha']))
    assert [one["position"] for one in run(path, features="words(message)").rejects] == [2]


def test_a_position_that_counted_each_line_of_a_json_log_resumes(tmp_path):
    lines = json_log()
    digest, earlier = crc32c(text(lines).encode()), Earlier(records=7)
    source = opened(saved(tmp_path, text(lines * 2)))[0]
    source.seek(FilePosition(7, 7, digest, earlier=earlier).to_json())
    assert source.read(100).positions.to_list() == list(range(7, 13))


def test_a_trace_that_has_grown_since_the_last_run_is_read_in_full(tmp_path):
    start = "12:00:00 ERROR it failed\nTraceback (most recent call last):\n  one\n"
    Engine(OnlineKMeans(1), state=tmp_path / "state").run(saved(tmp_path, start))
    engine = Engine(OnlineKMeans(1), state=tmp_path / "state")
    verdicts = engine.stream(saved(tmp_path, start + "  two\nKeyError: 7\n"))
    assert [verdict.position for verdict in verdicts] == [2, 3]


@pytest.mark.parametrize("name", LOGS)
def test_messages_are_read_as_lines_are(name):
    head, line = LOGS[name]
    values = [value.encode() for value in [*head.splitlines(), line.format(5), line.format(7), ""]]
    reading = settle_format(values, Reading())
    records, counts = read_messages(values[-3:], reading)
    columns = records.columns(Wanted({}, ["bytes", "message"]))
    found = columns.texts["message" if name in ("text", "syslog") else "bytes"]
    assert (reading.format, counts.tolist(), list(columns.broken)) == (name, [1, 1, 1], [2])
    assert "5" in found[0] and "7" in found[1]
