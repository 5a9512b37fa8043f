"""Commands as services: a followed, rotating log, changing keys, a flaky receiver and kills.

Memory must stay flat, and every incident must arrive.
"""

import json
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from string import ascii_lowercase

from benchmarks.commands import COMMAND
from benchmarks.common import longest_stream, row, table
from benchmarks.webhook import receiver

HOSTS = 20  # at a time; one is replaced every few ticks
TICK_SECONDS = 0.1
MINUTES_PER_TICK = 10
TICKS_PER_ROTATION = 100
# Each flags a slow request by its time or its message. Keys are too short-lived for the clusterers.
COMMANDS = {
    "watch": "--features ms --key host --forget-keys-after 6h",
    "hdbscan": "--features ms --window 5000",
    "patterns": "--features message",
    "topics": "--features message --half-life 20000",
}


def readings(tick, chance):
    for minute in range(tick * MINUTES_PER_TICK, (tick + 1) * MINUTES_PER_TICK):
        for host in range(tick // 5, tick // 5 + HOSTS):
            ms, message = chance.gauss(100, 5), f"request {chance.randrange(10**6)} was served"
            if chance.random() < 1 / 2000:
                words = ("".join(chance.choices(ascii_lowercase, k=6)) for _ in range(4))
                ms, message = 900, " ".join(words)
            at = 1_700_000_000 + 60 * minute
            yield json.dumps({"t": at, "host": f"h{host}", "ms": ms, "message": message}) + "\n"


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


def soak(model, ticks):
    chance, flakiness = random.Random(0), random.Random(1)
    with (
        tempfile.TemporaryDirectory() as name,
        receiver(lambda: flakiness.choice([200] * 8 + [429, 503])) as (address, taken),
    ):
        folder = Path(name)
        log, incidents = folder / "app.log", folder / "incidents.jsonl"
        command = [*COMMAND, model, log, "--follow", "--time", "t", "--snapshot-every", "1s"]
        command += COMMANDS[model].split()
        command += ["--state", folder / "state", "--incidents", incidents, "--notify", address]
        command += ["--output", folder / "verdicts.csv"]

        def start():
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        log.write_text("".join(readings(0, chance)))
        process, kills, written = start(), 0, HOSTS * MINUTES_PER_TICK * ticks
        table(f"`{model}`, while it is not killed", "events", "memory")
        try:
            for tick in range(1, ticks):
                time.sleep(TICK_SECONDS)
                assert process.poll() is None
                if tick % TICKS_PER_ROTATION == 0:
                    for age in range(tick // TICKS_PER_ROTATION - 1, 0, -1):
                        Path(f"{log}.{age}").rename(f"{log}.{age + 1}")
                    log.rename(f"{log}.1")
                with log.open("a") as file:
                    file.writelines(readings(tick, chance))
                # The second half has no kills, so that a leak would show.
                if tick < ticks // 2 and chance.random() < 1 / 100:
                    process.kill()
                    process.wait()
                    process, kills = start(), kills + 1
                elif tick > ticks // 2 and (tick + 1) % (ticks // 10) == 0:
                    count = HOSTS * MINUTES_PER_TICK * (tick + 1)
                    row(f"{count:,}", f"{resident_megabytes(process):.0f} MB")
            time.sleep(15)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()

        judged = len((folder / "verdicts.csv").read_text().splitlines()) - 1
        lines = list(map(json.loads, incidents.read_text().splitlines()))
        messages = [taken.get()[1] for _ in range(taken.qsize())]
    arrived = {
        (line["incident"], line["status"])
        for message in messages
        for line in message.get("lines", [message])
    }
    lost = sum((line["incident"], line["status"]) not in arrived for line in lines)
    table("In all", "events", "judged", "kills", "incident lines", "messages", "lines lost")
    row(f"{written:,}", f"{judged:,}", kills, len(lines), len(messages), lost)
    assert lines and not lost and judged == written


def run(options):
    ticks = longest_stream(options, 480_000, 80_000) // (HOSTS * MINUTES_PER_TICK)
    for model in filter(options.only.search, COMMANDS):
        soak(model, ticks)
