"""The commands whose files the releases left behind, and how to run them.

As a script, it runs the commands that it is given as JSON, in one process to save the start-ups.
"""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / name) for name in ("kafka", "ecosystem")]

MADE_IN = Path("/tmp/fixtures")  # states and checkpoints hold full paths
RECORDS = 1500
SAVED = 800  # the records in the last snapshot. The outputs have 200 more
PIPED = 300  # the records that a pipe gave before it ended: too few to settle a schema
TOPIC = "readings"

_EVENTS = "../../events.jsonl"
_FILE = f"{_EVENTS} --features x,y"
_BROKER = f"kafka://BROKER/{TOPIC} --until-end --kafka-option api_version=2.3"
_TOPIC = f"{_BROKER} --features x,y"
_KEYED = "--time t --key host --forget-keys-after 3m"
_METRICS = "--time t --features load,rate(sent)"
_BUCKETS = "--time t --every 3s --features count(),mean(load),p95(load),distinct(ship)"
_WORDS = "--features x,y,category(host),words(message)"
_SINCE_0_2 = {
    "kmeans": f"kmeans {_FILE} -k 3 --keep host --record record.jsonl",
    "kmeans-auto": f"kmeans {_FILE} --time t --half-life 10m",
    "kmeans-scaled": f"kmeans {_FILE} -k 3 --scale standard",
    "kmeans-keyed": f"kmeans {_FILE} -k 3 {_KEYED}",
    "kmeans-two-pass": f"kmeans {_FILE} -k 3 --two-pass",
    "kmeans-topic": f"kmeans {_TOPIC} -k 3",
    "dbscan": f"dbscan {_FILE} --eps 0.6 --window 500 --keep host --record record.jsonl",
    "dbscan-scaled": f"dbscan {_FILE} --eps 0.1 --window 500 --scale robust",
    "dbscan-keyed": f"dbscan {_FILE} --eps 1 --window 200 {_KEYED}",
    "dbscan-entities": f"dbscan {_FILE} --eps 1 --entity ship --delete-when status=gone",
    "dbscan-timed": f"dbscan {_FILE} --eps 0.7 --time t --window 6m --report-every 2m",
    "dbscan-two-pass": f"dbscan {_FILE} --eps 0.6 --window 1200 --two-pass",
    "dbscan-auto": f"dbscan {_FILE} --window 1000",
    "dbscan-places": "dbscan ../../places.csv --features longitude,latitude --metric haversine "
    "--eps 60 --window 500",
    "dbscan-topic": f"dbscan {_TOPIC} --eps 0.7 --time t --window 6m",
}
_SINCE_0_3 = {
    "kmeans-words": f"kmeans {_EVENTS} {_WORDS} -k 3 --describe message",
    "kmeans-parquet": "kmeans ../../events.parquet --features x,y -k 3",
    "kmeans-young": f"kmeans {_FILE} -k 2 --key ship",
    "kmeans-pipe": "kmeans - --ignore load,sent -k 3",
    "dbscan-young": f"dbscan {_FILE} --eps 3 --min-samples 2 --key ship",
    "dbscan-sorted": "dbscan ../../reversed.jsonl --features x,y --eps 0.7 --time t --sort",
    "dbscan-buckets": f"dbscan {_EVENTS} {_BUCKETS} --eps 2 --scale none",
    "watch": f"watch {_EVENTS} --ignore x,y --record record.jsonl",
    "watch-keyed": f"watch {_EVENTS} {_METRICS} --key host --notify RECEIVER",
    "watch-young": f"watch {_EVENTS} {_METRICS} --key ship",
    "watch-buckets": f"watch {_EVENTS} {_BUCKETS}",
    "watch-sorted": "watch ../../reversed.jsonl --features load",
    "watch-pipe": "watch - --ignore x,y",
    "watch-followed": f"watch app.log --follow --limit {RECORDS}",
    "watch-topic": f"watch {_BROKER} --ignore x,y",
}
_ALL = _SINCE_0_2 | _SINCE_0_3
_ONLY_0_2 = ("kmeans-scaled", "kmeans-topic", "dbscan-scaled", "dbscan-places", "dbscan-two-pass")
COMMANDS = {"0.2.0": list(_SINCE_0_2), "0.3.0": [name for name in _ALL if name not in _ONLY_0_2]}


def archive(release):
    return Path(__file__).with_name(f"{release}.tar.xz")


def outputs(name):
    """Keys are held as their bare events only while no output shows their clusters."""
    labelled = [] if "young" in name else ["output", "reports"]
    if labelled and not name.startswith("watch"):
        labelled.append("changes")
    return [*labelled, "anomalies", "rejects", *(["incidents"] if name in _SINCE_0_3 else [])]


def arguments(name, broker, receiver):
    command = _ALL[name].replace("BROKER", broker).replace("RECEIVER", receiver)
    files = " ".join(f"--{output} {output}.jsonl" for output in outputs(name))
    running = "--state state --snapshot-every 400 --batch-size 100"
    rate = "" if name.startswith("watch") else "--alert-rate 0.01"
    return f"{command} {files} {running} {rate}".split()


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def page_data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])


def history(page):
    """The curve and the flagged events of each model on a page from `inspect --html`."""
    return {
        str(view["key"]): {
            "curve": [[moment["events"], moment.get("sse")] for moment in view.get("curve", [])],
            "anomalies": [anomaly["position"] for anomaly in view["anomalies"]],
        }
        for view in page_data(page)["views"]
    }


def incidents_shown(page):
    return {one["id"]: one["is_open"] for one in page_data(page)["overview"]["incidents"]}


def fill_topic(cluster, events):
    cluster.create(TOPIC, 3)
    messages = (
        {"partition": n % 3, "timestamp": 1000 * record["t"], "value": record}
        for n, record in enumerate(lines(events))
    )
    cluster.produce(TOPIC, messages)


@contextmanager
def receiver(status):
    """Gives the address of a webhook that answers with `status`, and the bodies sent to it."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", bodies
        finally:
            server.shutdown()


def run(folder, words, stdout=os.devnull):
    """Run the command line in `folder`, and return its exit status. The file `piped` is its `-`."""
    from stream_cluster.cli import main

    os.chdir(folder)
    sys.argv[1:] = words
    with Path(stdout).open("wb") as file:
        sys.stdout.flush()
        os.dup2(file.fileno(), 1)
    if words[1] == "-":
        with subprocess.Popen(["cat", "piped"], stdout=subprocess.PIPE) as cat:
            os.dup2(cat.stdout.fileno(), 0)
            return _status_of(main)
    return _status_of(main)


def _status_of(main):
    try:
        main()
    except SystemExit as end:
        return end.code


if __name__ == "__main__":
    for folder, words, stdout in json.loads(sys.argv[1]):
        with Path(folder, f"{stdout}.log").open("w") as log:
            os.dup2(log.fileno(), 2)
            try:
                status = run(folder, words, stdout)
            except Exception:
                sys.excepthook(*sys.exc_info())
                status = 1
        Path(folder, f"{stdout}.status").write_text(str(status))
