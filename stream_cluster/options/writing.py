"""The options that say what a run writes."""

from dataclasses import dataclass
from pathlib import Path

from stream_cluster.options.checking import OptionGroup

Target = str | Path


@dataclass(frozen=True, kw_only=True)
class Writing(OptionGroup):
    """Where lines go: a file (JSON Lines, or CSV if its name ends in .csv), `-` or a topic."""

    output: Target | None = None
    """Write a verdict for every event to a file (JSON Lines, or CSV if .csv), - or kafka://."""

    anomalies: Target | None = None
    """Write each flagged event here, with its whole record and the reason."""

    reports: Target | None = None
    """Write the periodic reports here: clusters, SSE and counts."""

    changes: Target | None = None
    """Write the births, merges, splits, moves and deaths of clusters here."""

    rejects: Target | None = None
    """Write bad records here, with the reason. Default: rejects.jsonl in the state folder."""

    record: Target | None = None
    """Write the events here in the order processed, to replay the run later."""

    overwrite: bool = False
    """Replace an output file that holds something this state did not write."""

    def targets(self) -> dict[str, str]:
        """The outputs that were asked for, by option name."""
        given = {name: value for name, value in vars(self).items() if name != "overwrite"}
        return {name: str(value) for name, value in given.items() if value is not None}
