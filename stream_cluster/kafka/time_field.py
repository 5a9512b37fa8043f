"""The times that partitions are merged by, when `--time` names a field of the values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson

from stream_cluster.common.arrays import Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import leaves
from stream_cluster.formats.records import Records, Wanted
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.values import Tombstone
from stream_cluster.options import Fields
from stream_cluster.schema.draft import time_fields
from stream_cluster.schema.sample import Sample
from stream_cluster.schema.times import joined, read_times

WrittenTime = dict[str, Any]  # the time fields as a record had them


class TimeField:
    """The merge comes before the survey, so the time's format is found here too."""

    def __init__(self, fields: Fields, as_records: Callable[[Messages], Records]) -> None:
        self._fields, self._as_records = fields, as_records
        self.names: Sequence[str] = ()
        self.format: str | None = None

    def learn(self, sample: Sequence[Messages]) -> None:
        try:
            self.names, self.format = time_fields(
                Sample(map(self._as_records, sample)), self._fields
            )
        except UsageError:
            return  # either the survey says what is wrong, or later messages will do

    def times(self, messages: Messages) -> Floats:
        if self.format is None:
            return np.full(len(messages), np.nan)
        texts = self._as_records(messages).columns(Wanted({}, self.names)).texts
        return read_times(joined([texts[name] for name in self.names]), self.format)

    def last_written(self, messages: Messages, before: WrittenTime) -> WrittenTime:
        """The time of the last of these messages that has one, or else `before`."""
        timed = np.flatnonzero(~np.isnan(messages.times))[-1:].tolist()
        for record in self._as_records(messages).parsed(timed):
            return {name: value for name, value in leaves(record or {}) if name in self.names}
        return before

    def date_tombstones(self, messages: Messages, before: WrittenTime) -> WrittenTime:
        """A tombstone has no fields, so it takes the time of the event before it."""
        done = 0
        for row, value in enumerate(messages.values):
            if type(value) is Tombstone:
                before, done = self.last_written(messages[done:row], before), row
                messages.values[row] = Tombstone(orjson.dumps(before))
        return self.last_written(messages[done:], before)
