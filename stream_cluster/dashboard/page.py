"""Whole pages in one piece: markup, style, chart library, scripts and data."""

import base64
import hashlib
import logging
import sys
from importlib.resources import files
from pathlib import Path
from string import Template

import orjson

from stream_cluster.dashboard.history import History
from stream_cluster.dashboard.view import Views
from stream_cluster.engine import RunState
from stream_cluster.errors import UsageError

log = logging.getLogger("stream_cluster")

STANDARD_OUTPUT = Path("-")

_LIBRARY = "vendor/uplot-1.6.32"
_COASTLINE = "vendor/natural-earth/land.js"
_STYLES = ("style", "parts", "media")
_PANELS = "route scatter timelines figures keys incidents clusters profiles texts feed dashboard"
_SCRIPTS = {"dashboard": _PANELS.split(), "tune": ["tune"]}
_KEYS_IN_A_REPORT = 1000
_OPENING = '<!doctype html>\n<html lang="en" data-made-by="stream-cluster">'


def to_json(value: object) -> bytes:
    """Named tuples become objects."""
    return orjson.dumps(value, lambda named: named._asdict(), orjson.OPT_SERIALIZE_NUMPY)


def render(page: str, data: object) -> str:
    """The page's policy lets only its own script run, and lets it reach only its own server."""
    style = _read(f"{_LIBRARY}/uPlot.min.css", *(f"static/{name}.css" for name in _STYLES))
    own = [_COASTLINE] if page == "dashboard" else []
    own += (f"static/{name}.js" for name in ("text", "charts", *_SCRIPTS[page]))
    script = f"/*\n{_read(f'{_LIBRARY}/LICENSE')}*/\n{_read(f'{_LIBRARY}/uPlot.iife.min.js', *own)}"
    return Template(_read("static/frame.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
        style=style,
        body=_read(f"static/{page}.html"),
        # Without a "<", no text of the user's can close the element that holds it.
        data=to_json(data).decode().replace("<", "\\u003c"),
        script=script,
    )


def render_report(state: RunState, name: str | None = None, *, records: bool = False) -> str:
    """The dashboard as it stood at a snapshot, which has this `name`."""
    views = Views(History.of(state), records=records)
    return render("dashboard", {"name": name, **views.whole(_KEYS_IN_A_REPORT)})


def write_page(page: str, path: Path) -> None:
    if path == STANDARD_OUTPUT:
        sys.stdout.buffer.write(page.encode())
    else:
        path.write_text(page, "utf-8")
        log.info(f"Wrote {path}.")


def check_target(path: Path) -> None:
    """A page may replace an earlier page, but never the input or anything else."""
    if path == STANDARD_OUTPUT:
        return
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"--html needs the name of a file in a folder that exists, not {path}")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) not in (b"", _OPENING.encode()):
                raise UsageError(f"{path} exists and is not an earlier report: choose another name")


def _read(*names: str) -> str:
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
