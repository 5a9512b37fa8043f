"""Telling the user when the input, or the result, is not what they will be hoping for."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.reports import Tally
from stream_cluster.errors import RunError
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.schema import Reject

log = logging.getLogger("stream_cluster")

_REJECTS_SHOWN = 5
_TEXT_SHOWN = 120
_STRETCH = 1000
_MOST_CAUSES = 1000
_NOTABLE_SHARE = 0.01
_FEWEST_POINTS_TO_ADVISE_ON = 100
_NEARLY_ALL = 0.9
_LATE_ADVICE = "Use --sort if the input is out of order, or a longer --window."


class _Stretches:
    """Finds the stretches of records in which most have some fault."""

    def __init__(self) -> None:
        self._seen = 0
        self._faults = 0  # in the stretch that is still open
        self._was_bad = False

    def turned_bad(self, size: int, faulty_rows: Ints) -> bool:
        """Count a batch. True if a bad stretch followed a good one in it."""
        ended, left = divmod(self._seen + size, _STRETCH)
        faults = np.bincount((self._seen + faulty_rows) // _STRETCH, minlength=ended + 1)
        faults[0] += self._faults
        bad = np.concatenate(([self._was_bad], faults[:ended] > _STRETCH // 2))
        self._seen, self._faults, self._was_bad = left, int(faults[ended]), bool(bad[-1])
        return bool(np.any(bad[1:] & ~bad[:-1]))


class Health:
    def __init__(self, rejects_target: str | None) -> None:
        self._rejects_target = rejects_target
        self._shown = 0
        self._last_reason = ""
        self._records = 0
        self._causes: Counter[str] = Counter()
        self._bad = _Stretches()
        self._late = _Stretches()

    def watch(self, size: int, rejects: Sequence[Reject], late_rows: Ints) -> None:
        for reject in rejects[: max(0, _REJECTS_SHOWN + 1 - self._shown)]:
            self._show(reject)
        self._records += size
        self._causes.update(reject.cause for reject in rejects)
        if len(self._causes) > _MOST_CAUSES:
            self._causes = Counter(dict(self._causes.most_common(_MOST_CAUSES // 2)))
        if rejects:
            self._last_reason = f" The latest, at {rejects[-1].position}: {rejects[-1].reason}."
        if self._bad.turned_bad(size, np.array([reject.row for reject in rejects], np.int64)):
            log.warning(f"MOST RECORDS ARE BEING REJECTED.{self._last_reason}")
        if self._late.turned_bad(size, late_rows):
            log.warning(f"MOST EVENTS ARE LATE: already outside the window. {_LATE_ADVICE}")

    def begin_second_pass(self) -> None:
        """The same records come again, and only now are their rejects counted."""
        self._records = 0

    def explain_rejects(self, features: Sequence[str]) -> None:
        """The first few that were shown may not be typical."""
        for cause, count in self._causes.most_common(1):
            if count > max(_REJECTS_SHOWN, _NOTABLE_SHARE * self._records):
                lacking = [name for name in features if cause.startswith(f"{name} is missing")]
                cure = (
                    f" To do without it, --ignore {lacking[0]}." if lacking and features[1:] else ""
                )
                log.warning("%s", f"{count:,} records were rejected for one cause: {cause}.{cure}")

    def conclude(self, tally: Tally) -> None:
        """Fail a run that has read its whole input, if most of that was of no use."""
        chosen = tally.events + tally.rejected
        if tally.filtered and not chosen:
            log.warning(f"--where left out all {tally.filtered:,} records.")
        if tally.rejected > chosen / 2:
            raise RunError(
                f"most records were rejected: {tally.rejected:,} of {chosen:,}.{self._last_reason}"
            )
        if tally.rejected + tally.late > chosen / 2:
            raise RunError(
                f"most events were late or rejected: {tally.late:,} late and "
                f"{tally.rejected:,} rejected of {chosen:,}. {_LATE_ADVICE}"
            )

    def _show(self, reject: Reject) -> None:
        self._shown += 1
        if self._shown <= _REJECTS_SHOWN:
            text = reject.text[:_TEXT_SHOWN] + ("…" if len(reject.text) > _TEXT_SHOWN else "")
            log.warning(f"Rejected record {reject.position}: {reject.reason}: {text}")
        elif self._rejects_target:
            log.warning(f"More records were rejected. All of them go to {self._rejects_target}.")
        else:
            log.warning("More records were rejected. Pass --rejects FILE to keep them.")


def mention_warm_up(events_by_model: Sequence[int]) -> None:
    """No anomalies among events that were never scored is not good news."""
    young = [events for events in events_by_model if 0 < events <= WARM_UP]
    if young:
        whose = "The model has" if len(events_by_model) == 1 else f"{len(young):,} of the keys have"
        log.info(f"{whose} scored no event yet: scores begin after a warm-up of {WARM_UP} events.")
