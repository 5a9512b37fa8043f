"""Incidents for people: a line each as they come, and a count at the end."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from rich.console import Console
from rich.text import Text

from stream_cluster.cli.text import counted, printable
from stream_cluster.engine.observer import IncidentObserver
from stream_cluster.pipeline import Line
from stream_cluster.schema.times import seconds_of

_STYLES = {"open": "bold red", "worse": "bold yellow", "resolved": "green"}


class IncidentDisplay(IncidentObserver):
    """Without a console it only counts. Times are shown in `zone`, or else in UTC."""

    reads_labels = False

    def __init__(self, console: Console | None, zone: str | None = None) -> None:
        self._console, self._zone = console, zone
        self._counts: Counter[str] = Counter()

    def alerted(self, lines: Sequence[Line]) -> None:
        self._counts.update(line["status"] for line in lines)
        if self._console:
            self._console.print(
                Text("\n").join(_for_people(line, self._zone) for line in lines), soft_wrap=True
            )

    def closing_line(self) -> str:
        opened, resolved = self._counts["open"], self._counts["resolved"]
        if not opened and not resolved:
            return "No incidents."
        return f"{counted(opened, 'incident')} opened, {resolved:,} resolved."


def _for_people(line: Line, zone: str | None) -> Text:
    when = f"at {line['position']:<7}"
    if time := line["time"]:
        local = datetime.fromtimestamp(seconds_of(time), ZoneInfo(zone) if zone else UTC)
        date = "%m-%d " if time.startswith("--") else "%Y-%m-%d " if "T" in time else ""
        when = local.strftime(f"{date}%H:%M:%S")
    status = f"{line['status']:<8}", _STYLES[line["status"]]
    return Text.assemble((printable(when), "dim"), "  ", status, "  ", printable(line["text"]))
