"""Options from a TOML file."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from stream_cluster.errors import UsageError

_COMMAND_TABLES = ("kmeans", "dbscan", "hdbscan", "watch")
_GROUP_TABLES = ("fields", "reading", "writing", "running", "alerts", "notifying", "kafka")


def read_config(
    path: str | Path, known: Collection[str], command: str | None = None
) -> dict[str, Any]:
    """The file's options, as `known` spells them, with those in the table named after `command`."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None

    keywords = {_dashed(name): name for name in known}
    tables = {
        name: document.pop(name)
        for name, value in list(document.items())
        if isinstance(value, dict) and name in (*_GROUP_TABLES, *_COMMAND_TABLES)
    }
    groups = [table for name, table in tables.items() if name not in _COMMAND_TABLES]
    options = {}
    for table in (document, *groups, tables.get(command or "", {})):
        for name, value in table.items():
            if _dashed(name) not in keywords:
                raise UsageError(f"{path}: {unknown_option(name, list(keywords))}")
            options[keywords[_dashed(name)]] = value
    return options


def unknown_option(name: str, known: list[str]) -> UsageError:
    nearest = get_close_matches(name, known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {', '.join(known)}."
    return UsageError(f"unknown option {name!r}. {hint}")


def _dashed(name: str) -> str:
    return name.replace("_", "-").strip("-")
