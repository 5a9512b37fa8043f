"""`watch` as a service: a followed, rotating log, changing keys, a flaky receiver and kills.

Memory must stay flat, and every incident must arrive.
"""

import json
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.commands import COMMAND
from benchmarks.common import row, table
from benchmarks.webhook import receiver

HOSTS = 20  # at a time; one is replaced every few ticks
TICK_SECONDS = 0.1
MINUTES_PER_TICK = 10
TICKS_PER_ROTATION = 100


def readings(tick, chance):
    for minute in range(tick * MINUTES_PER_TICK, (tick + 1) * MINUTES_PER_TICK):
        for host in range(tick // 5, tick // 5 + HOSTS):
            ms = 900 if chance.random() < 1 / 2000 else chance.gauss(100, 5)
            yield (
                json.dumps({"t": 1_700_000_000 + 60 * minute, "host": f"h{host}", "ms": ms}) + "\n"
            )


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


def run(options):
    ticks, chance, flakiness = 400 if options.quick else 2400, random.Random(0), random.Random(1)
    with (
        tempfile.TemporaryDirectory() as name,
        receiver(lambda: flakiness.choice([200] * 8 + [429, 503])) as (address, taken),
    ):
        folder = Path(name)
        log, incidents = folder / "app.log", folder / "incidents.jsonl"
        command = [*COMMAND, "watch", log, "--follow", "--time", "t", "--key", "host"]
        command += ["--features", "ms", "--forget-keys-after", "6h", "--snapshot-every", "1s"]
        command += ["--state", folder / "state", "--incidents", incidents, "--notify", address]
        command += ["--output", folder / "verdicts.csv"]

        def start():
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        log.write_text("".join(readings(0, chance)))
        process, kills, written = start(), 0, HOSTS * MINUTES_PER_TICK * ticks
        table("watch, while it is not killed", "events", "memory")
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
