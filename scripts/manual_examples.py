"""Run the examples of a page of the manual, in order, and put what they print into its text.

A `console` block holds commands, each after `$ ` and followed by its output, or by `...` to leave
that out. A `python` block is a whole program, and a `text` block right after it is its output.
An `sh` block is never run. A page starts in a new folder that holds the example files.
"""

import math
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
BROKER = "127.0.0.1:9092"
MAKE_FILES = "python scripts/example_data.py"

EXAMPLE = re.compile(
    r"^```console\n(?P<session>.*?)^```\n"
    r"|^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<printed>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# What a run prints only when the machine is slow.
PROGRESS = re.compile(r"^((learning: )?[\d,]+ events?, .* flagged|Compiling ).*\n", re.MULTILINE)
TIMING = re.compile(r"in [\d.]+ s \([\d,]+/s\)")
DECIMAL = re.compile(r"(\d+\.\d+(?:e-?\d+)?)")


def agree(shown, printed):
    """Timings may differ, and so may the last digits of a decimal, as between processors."""
    old, new = (DECIMAL.split(TIMING.sub("", text)) for text in (shown, printed))
    return old[::2] == new[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-6, abs_tol=1e-12)
        for a, b in zip(old[1::2], new[1::2], strict=True)
    )


def free_port():
    """One whose successor is free too, since Kafka's controller takes that."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


@contextmanager
def broker(command):
    """Run the page's own `scripts/kafka` command on a free port, and give its address."""
    port = free_port()
    arguments = [SCRIPTS / "kafka", *command.split()[1:], "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("is ready" in line for line in process.stdout):
                sys.exit("Kafka did not start.")
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


class Examples:
    def __init__(self, folder, address):
        self._folder, self._address = folder, address

    def run(self, *command, stderr=subprocess.STDOUT):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [part.replace(BROKER, self._address) for part in command],
            cwd=self._folder,
            env=os.environ | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        if done.returncode:
            sys.exit(f"This example failed:\n{command[-1]}\n{done.stdout}{done.stderr or ''}")
        lines = PROGRESS.sub("", done.stdout).replace(self._address, BROKER).rstrip().splitlines()
        return "".join(f"{line.rstrip()}\n" for line in lines)

    def refreshed(self, example):
        if example["session"]:
            return f"```console\n{COMMAND.sub(self._command, example['session'])}```\n"
        printed = self.run(sys.executable, "-c", example["code"], stderr=subprocess.PIPE)
        if example["printed"] is None or agree(example["printed"], printed):
            return example[0]
        return f"```python\n{example['code']}```\n\n```text\n{printed}```\n"

    def _command(self, match):
        command, shown = match.groups()
        printed = self.run("sh", "-c", command)
        return match[0] if shown == "...\n" or agree(shown, printed) else f"$ {command}\n{printed}"


def with_fresh_output(text):
    if not EXAMPLE.search(text):
        return text
    with ExitStack() as stack:
        kafka = re.search(r"^scripts/kafka .*", text, re.MULTILINE)
        address = stack.enter_context(broker(kafka[0])) if kafka else BROKER
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "scripts").symlink_to(SCRIPTS)
        examples = Examples(folder, address)
        if f"$ {MAKE_FILES}" not in text:
            examples.run("sh", "-c", MAKE_FILES)
        return EXAMPLE.sub(examples.refreshed, text)
