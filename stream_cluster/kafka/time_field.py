"""The times that partitions are merged by, when they come from a field of the values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson

from stream_cluster.common.arrays import Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import leaves
from stream_cluster.formats.records import Records, Wanted
from stream_cluster.kafka.messages import DELETE, Messages
from stream_cluster.options import Fields
from stream_cluster.schema.inference import find_time
from stream_cluster.schema.sample import Sample
from stream_cluster.schema.times import read_times, time_text

WrittenTime = dict[str, Any]  # the time fields as a record had them


class TimeField:
    """The merge comes before the schema is inferred, so the time's format is found here too.

    So is the field, unless `--time` names it. If there is none, the messages' timestamps serve.
    """

    def __init__(self, fields: Fields, as_records: Callable[[Messages], Records]) -> None:
        self._fields, self._as_records = fields, as_records
        self.names: Sequence[str] = ()
        self.format: str | None = None
        self.is_settled = False

    def settle(self, first: Messages) -> None:
        try:
            self.names, self.format = find_time(Sample([self._as_records(first)]), self._fields)
        except UsageError:
            if self._fields.time:
                return  # Either the schema's inference says what is wrong, or later messages do.
        self.is_settled = True

    def resume(self, names: Sequence[str] = (), time_format: str | None = None) -> None:
        self.names, self.format = names, time_format
        self.is_settled = bool(time_format) or not self._fields.time

    def times(self, messages: Messages) -> Floats:
        """A delete has none: the time in a deleted row is that of its last change."""
        if self.format is None:
            return np.full(len(messages), np.nan) if self._fields.time else messages.times
        texts = self._as_records(messages).columns(Wanted({}, self.names)).texts
        times = read_times(time_text([texts[name] for name in self.names]), self.format)
        return np.where(messages.kinds == DELETE, np.nan, times)

    def last_written(self, messages: Messages, before: WrittenTime) -> WrittenTime:
        """The time of the last of these records that has one, or else `before`."""
        timed = np.flatnonzero(~np.isnan(messages.times))[-1:].tolist()
        for record in self._as_records(messages).parsed(timed):
            return {name: value for name, value in leaves(record or {}) if name in self.names}
        return before

    def date_deletes(self, messages: Messages, before: WrittenTime) -> WrittenTime:
        """Give each delete the time of the event before it."""
        done = 0
        for row in np.flatnonzero(messages.kinds == DELETE).tolist():
            before, done = self.last_written(messages[done:row], before), row
            messages.values[row] = orjson.dumps(orjson.loads(messages.values[row]) | before)
        return self.last_written(messages[done:], before)
