"""Options from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from stream_cluster.errors import UsageError

_COMMAND_TABLES = ("kmeans", "dbscan")
_GROUP_TABLES = ("fields", "reading", "writing", "running", "kafka")


def read_config(path: str | Path, command: str | None = None) -> dict[str, Any]:
    """The file's options by keyword, including those in the table named after `command`."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None

    tables = {
        name: document.pop(name)
        for name in (*_GROUP_TABLES, *_COMMAND_TABLES)
        if isinstance(document.get(name), dict)
    }
    chosen = [table for name, table in tables.items() if name in (*_GROUP_TABLES, command)]
    return {
        name.replace("-", "_"): value
        for table in (document, *chosen)
        for name, value in table.items()
    }
