"""Telling the user when many records are rejected or late."""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.state import RunState
from stream_cluster.errors import RunError
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Reject, name_list

log = logging.getLogger("stream_cluster")

_CAUSES_SHOWN = 5
_FEW_REJECTS = 5
_TEXT_SHOWN = 120
_STRETCH = 1000
_MOST_CAUSES = 1000
_NOTABLE_SHARE = 0.01
_LATE_ADVICE = "Use --sort if the input is out of order, or a longer --window or --every."


class _Stretches:
    """Finds the stretches of records in which most have some fault."""

    def __init__(self) -> None:
        self._seen = 0
        self._faults = 0  # in the stretch that is still open
        self._was_bad = False

    def turned_bad(self, rows: range, faulty_rows: Ints) -> bool:
        """Count a batch. True if a bad stretch followed a good one in it."""
        ended, left = divmod(self._seen + len(rows), _STRETCH)
        places = self._seen + (faulty_rows - rows.start).clip(0, len(rows))
        faults = np.bincount(places // _STRETCH, minlength=ended + 1)
        faults[0] += self._faults
        bad = np.concatenate(([self._was_bad], faults[:ended] > _STRETCH // 2))
        self._seen, self._faults, self._was_bad = left, int(faults[ended]), bool(bad[-1])
        return bool(np.any(bad[1:] & ~bad[:-1]))


class Health(Stage):
    def __init__(self, state: RunState, rejects_target: str | None) -> None:
        self._state, self._target = state, rejects_target
        self._records = 0
        self._shown: set[str] = set()  # causes
        self._last_reason = ""
        self._causes: Counter[str] = Counter()
        self._gaps: Counter[str] = Counter()
        self._bad, self._late, self._bare = _Stretches(), _Stretches(), _Stretches()

    def process(self, batch: Batch) -> Iterable[Batch]:
        if not (batch.rows or batch.rejects):
            return (batch,)
        self._count_gaps(batch)
        rejects = [reject for reject in batch.rejects if not reject.late]
        for reject in rejects:
            if len(self._shown) <= _CAUSES_SHOWN and reject.cause not in self._shown:
                self._show(reject)
        self._records += len(batch.rows)
        self._causes.update(reject.cause for reject in rejects)
        if len(self._causes) > _MOST_CAUSES:
            self._causes = Counter(dict(self._causes.most_common(_MOST_CAUSES // 2)))
        if rejects:
            self._last_reason = f" The latest, at {rejects[-1].position}: {rejects[-1].reason}."
        if self._bad.turned_bad(batch.rows, np.array([one.row for one in rejects], np.int64)):
            log.warning("MOST RECORDS ARE BEING REJECTED.%s", self._last_reason)
        if self._late.turned_bad(batch.rows, self._late_rows(batch)):
            log.warning(f"MOST EVENTS ARE LATE: behind their window or bucket. {_LATE_ADVICE}")
        return (batch,)

    def conclude(self, *, reached_end: bool) -> None:
        """Fail a run that has read its whole input, if most of that was of no use."""
        self._explain_rejects()
        if gaps := [f"{name} ({count:,})" for name, count in self._gaps.most_common()]:
            log.info("%s", f"Missing or unreadable values: {name_list(gaps, _CAUSES_SHOWN)}.")
        tally = self._state.tally
        chosen = tally.records - tally.filtered
        if not reached_end:
            return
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

    def _count_gaps(self, batch: Batch) -> None:
        """They cost no record, so nothing else shows them. To a monitor they are ordinary."""
        schema, events = batch.schema, batch.events
        if "features" not in schema.guessed or schema.encoding == "codes" or schema.is_derived:
            return
        bare = events.rows[:0]
        if (gaps := np.isnan(events.readings)).any():
            layout = layout_of(schema)
            gaps = gaps[:, [span.start for span in layout.spans]]
            self._gaps += Counter(dict(zip(layout.labels, gaps.sum(axis=0).tolist(), strict=True)))
            bare = events.rows[gaps.all(axis=1)]
        if self._bare.turned_bad(batch.rows, bare):
            log.warning("%s", f"MOST RECORDS LACK THE FEATURES: {name_list(schema.terms, 8)}.")

    def _late_rows(self, batch: Batch) -> Ints:
        events = batch.events
        if batch.late and (window := self._state.models.fitter.template.horizon):
            assert events.key_clock is not None and events.trusted_times is not None
            return events.rows[events.key_clock - events.trusted_times >= window.length]
        return np.array([reject.row for reject in batch.rejects if reject.late], np.int64)

    def _explain_rejects(self) -> None:
        """The few that were shown may not be typical."""
        fields = [feature.field for feature in self._state.schema.features]
        for cause, count in self._causes.most_common(1):
            if count > max(_FEW_REJECTS, _NOTABLE_SHARE * self._records):
                lacking = [name for name in fields if cause.startswith(f"{name} is missing")]
                can_do_without = (
                    lacking and fields[1:] and self._state.schema.incomplete == "reject"
                )
                cure = f" To do without it, --ignore {lacking[0]}." if can_do_without else ""
                log.warning("%s", f"{count:,} records were rejected for one cause: {cause}.{cure}")

    def _show(self, reject: Reject) -> None:
        """The first reject of each cause stands for the others."""
        self._shown.add(reject.cause)
        target = self._target
        kept = f"all rejects go to {target}" if target else "--rejects FILE keeps them all"
        if len(self._shown) > _CAUSES_SHOWN:
            log.warning("%s", f"Records were rejected for other causes too; {kept}.")
            return
        text = reject.text[:_TEXT_SHOWN] + ("…" if len(reject.text) > _TEXT_SHOWN else "")
        hint = f" (Others like it are not shown; {kept}.)" if len(self._shown) == 1 else ""
        log.warning("%s", f"Rejected record {reject.position}: {reject.reason}: {text}{hint}")
