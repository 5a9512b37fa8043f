"""Make the text of docs/options.md from the definitions that `--help` reads."""

import re
from collections import defaultdict

from stream_cluster.cli.app import app

COMMANDS = (
    "watch",
    "kmeans",
    "dbscan",
    "hdbscan",
    "patterns",
    "topics",
    "tune",
    "inspect",
    "merge",
    "demo",
)
INTRODUCTION = """\
# Options

<!-- Made by scripts/refresh_manual.py. To change it, edit the options' docstrings. -->

This page lists every command and option. `stream-cluster COMMAND --help` prints the same.

A length is a number of events (`5000`) or a duration (`30s`, `10m`, `1h30m`, `7d`). Options can
also go in a [config file](command-line.md#config-files), or be given to [`Engine`](engine.md) as
keywords.
"""


def arguments(command):
    found = app[command].assemble_argument_collection(parse_docstring=True)
    return [argument for argument in found if argument.show]


def row(argument):
    text = " ".join((argument.parameter.help or "").split())
    text = re.sub(r"[<>|*_$]", r"\\\g<0>", text)
    text = re.sub(r"(?<![\w-])--[a-z-]+", r"`\g<0>`", text)
    choices, default = argument.get_choices() or (), argument.field_info.default
    if not all(choice in text for choice in choices):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if type(default) in (int, float, str) and "default" not in text.lower():
        text += f" Default: {default}."
    names = ", ".join(f"`{name}`" for name in argument.parameter.name)
    return f"| {names} | {text} |"


def section(title, sentence, rows):
    return "\n".join([title, "", sentence, "", "| option | meaning |", "| --- | --- |", *rows, ""])


def listed(commands):
    *others, last = (f"`{command}`" for command in commands)
    return f"{', '.join(others)} and {last}"


def options_page():
    """A table for each command's own options, then one for each group that commands share."""
    groups = defaultdict(lambda: defaultdict(list))
    for command in COMMANDS:
        for argument in arguments(command):
            group = argument.parameter.group[0]
            groups[getattr(group, "name", group)][command].append(row(argument))

    own, shared = defaultdict(list), []
    for name, by_command in groups.items():
        rows = by_command.get("kmeans")
        sharers = [command for command in by_command if by_command[command] == rows]
        if len(sharers) > 1:
            shared.append(section(f"### {name}", f"For {listed(sharers)}.", rows))
            by_command = {c: rows for c, rows in by_command.items() if c not in sharers}
        for command, rows in by_command.items():
            own[command] += rows

    commands = [section(f"### {c}", app[c].help.splitlines()[0], own[c]) for c in COMMANDS]
    return "\n".join([INTRODUCTION, "## Commands\n", *commands, "## Shared options\n", *shared])
