"""Telling junk from messages whose schema a registry keeps from this user.

A registry may answer that it lacks a schema in both cases. To reject good messages would lose them
for good, so a message is taken for junk only if no other has its id, and others could be read.
"""

import numpy as np

from stream_cluster.errors import RunError
from stream_cluster.kafka.messages import NO_SCHEMA, UNREADABLE, Messages

_MOST_REMEMBERED = 10_000


class MissingSchemas:
    def __init__(self, *, accepts_loss: bool) -> None:
        self._accepts_loss = accepts_loss
        self._first_places: dict[bytes, tuple[int, int]] = {}  # a partition and offset, by reason
        self._has_read_others = False

    def reject_or_stop(self, messages: Messages) -> None:
        rows = np.flatnonzero(messages.kinds == NO_SCHEMA)
        self._has_read_others |= len(rows) < len(messages)
        messages.kinds[rows] = UNREADABLE
        if self._accepts_loss:
            return
        if len(self._first_places) > _MOST_REMEMBERED:
            self._first_places.clear()
        for row in rows.tolist():
            reason = messages.values[row]
            place = int(messages.partitions[row]), int(messages.offsets[row])
            if self._first_places.setdefault(reason, place) != place or not self._has_read_others:
                raise RunError(
                    f"{reason.decode()}, or keeps it from this user. Check its address and this "
                    "user's rights: with --state, the same command then carries on. To reject the "
                    "messages of that schema, add --accept-loss"
                )
