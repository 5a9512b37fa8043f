import argparse
import re
from importlib import import_module
from pathlib import Path

USUAL = (
    *(
        "kmeans",
        "quality",
        "dbscan",
        "hdbscan",
        "anomaly",
        "watching",
        "features",
        "commands",
        "formats",
    ),
    *("kafka", "serving", "keys", "many_keys", "webhook", "text"),
)
ON_REQUEST = (
    *("interfaces", "stress", "soak", "watch_soak"),
    *("spark", "spark_bare", "patches", "text_noise"),
)

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument(
    "suites", nargs="*", help=f"default: {', '.join(USUAL)}; also {', '.join(ON_REQUEST)}"
)
parser.add_argument("--quick", action="store_true", help="small sizes, for a first look")
parser.add_argument(
    "--events", type=int, help="the longest stream of interfaces, stress, soak and watch_soak"
)
parser.add_argument(
    "--only",
    type=re.compile,
    default="",
    help="in those suites, only the rows that this pattern finds, such as (?i)hdbscan|topics",
)
parser.add_argument(
    "--data",
    type=Path,
    help="a folder with shapes/, vectors/ and anomaly/, of Parquet files with a `label` column",
)
options = parser.parse_args()
if unknown := set(options.suites) - {*USUAL, *ON_REQUEST}:
    parser.error(f"no such suite: {', '.join(unknown)}")
for suite in options.suites or USUAL:
    import_module(f"benchmarks.{suite}").run(options)
