"""The commands whose files a release left behind, and how to run them.

As a script, it runs the commands that it is given as JSON, in one process to save the start-ups.
"""

import json
import os
import re
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / name) for name in ("kafka", "ecosystem")]

ARCHIVE = Path(__file__).with_name("0.2.0.tar.xz")
MADE_IN = Path("/tmp/fixtures")  # states and checkpoints hold full paths
RECORDS = 1500
SAVED = 800  # the records in the last snapshot. The outputs have 200 more
OUTPUTS = ("output", "anomalies", "reports", "changes", "rejects")
TOPIC = "readings"

_FILE = "../../events.jsonl --features x,y"
_TOPIC = f"kafka://BROKER/{TOPIC} --until-end --kafka-option api_version=2.3 --features x,y"
_KEYED = "--time t --key host --forget-keys-after 3m"
FROM_FILES = {
    "kmeans": f"kmeans {_FILE} -k 3 --keep host --record record.jsonl",
    "kmeans-auto": f"kmeans {_FILE} --time t --half-life 10m",
    "kmeans-scaled": f"kmeans {_FILE} -k 3 --scale standard",
    "kmeans-keyed": f"kmeans {_FILE} -k 3 {_KEYED}",
    "kmeans-two-pass": f"kmeans {_FILE} -k 3 --two-pass",
    "dbscan": f"dbscan {_FILE} --eps 0.6 --window 500 --keep host --record record.jsonl",
    "dbscan-scaled": f"dbscan {_FILE} --eps 0.1 --window 500 --scale robust",
    "dbscan-keyed": f"dbscan {_FILE} --eps 1 --window 200 {_KEYED}",
    "dbscan-entities": f"dbscan {_FILE} --eps 1 --entity ship --delete-when status=gone",
    "dbscan-timed": f"dbscan {_FILE} --eps 0.7 --time t --window 6m --report-every 2m",
    "dbscan-two-pass": f"dbscan {_FILE} --eps 0.6 --window 1200 --two-pass",
    "dbscan-auto": f"dbscan {_FILE} --window 1000",
    "dbscan-places": "dbscan ../../places.csv --features longitude,latitude --metric haversine "
    "--eps 60 --window 500",
}
FROM_TOPICS = {
    "kmeans-topic": f"kmeans {_TOPIC} -k 3",
    "dbscan-topic": f"dbscan {_TOPIC} --eps 0.7 --time t --window 6m",
}
COMMANDS = FROM_FILES | FROM_TOPICS


def arguments(name, broker=""):
    outputs = " ".join(f"--{output} {output}.jsonl" for output in OUTPUTS)
    running = "--state state --snapshot-every 400 --batch-size 100 --alert-rate 0.01"
    return f"{COMMANDS[name].replace('BROKER', broker)} {outputs} {running}".split()


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def history(page):
    """The curve and the flagged events of each model on a page from `inspect --html`."""
    views = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])["views"]
    return {
        str(view["key"]): {
            "curve": [[moment["events"], moment["sse"]] for moment in view["curve"]],
            "anomalies": [anomaly["position"] for anomaly in view["anomalies"]],
        }
        for view in views
    }


def fill_topic(cluster, events):
    cluster.create(TOPIC, 3)
    messages = (
        {"partition": n % 3, "timestamp": 1000 * record["t"], "value": record}
        for n, record in enumerate(lines(events))
    )
    cluster.produce(TOPIC, messages)


def run(folder, words, stdout=os.devnull):
    """Run the command line in `folder`, and return its exit status."""
    from stream_cluster.cli import main

    os.chdir(folder)
    sys.argv[1:] = words
    with Path(stdout).open("wb") as file:
        sys.stdout.flush()
        os.dup2(file.fileno(), 1)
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
