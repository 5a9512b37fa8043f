"""Messages in columns. Once their values are split, a message has a row for each of its records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.kafka.client import Fetched

Objects = NDArray[np.object_]

# What a row's value is. A kind above zero is the number of a flat Avro schema.
TEXT = 0  # text in the topic's format
ROW = -1  # one record of JSON
DELETE = -2  # the same, for a message that deletes its entity
UNREADABLE = -3  # the reason why the message holds no record
PLAIN = -4  # a line of plain text, from before the topic's format was told
# These become one of the others before they are merged.
TOMBSTONE = -5  # the key of a message that has no value
TRUNCATE = -6  # nothing: the message deletes every entity
NO_SCHEMA = -7  # words that name the schema which the registry did not give

_OVERHEAD_BYTES = 100  # of a message, beside its value


@dataclass(frozen=True)
class Messages:
    partitions: Ints
    offsets: Ints
    timestamps: Ints
    keys: Objects | None  # None unless they are needed
    originals: Objects  # the values as the broker has them; None for a tombstone
    values: Objects
    kinds: NDArray[np.int32]
    indexes: NDArray[np.int32]  # which of its message's records a row is
    counts: NDArray[np.int32]  # how many records its message has
    sizes: Ints  # about how many bytes a row takes in memory
    times: Floats  # what they are merged by, in seconds; NaN where it cannot be read

    @classmethod
    def of(cls, fetched: Fetched) -> Self:
        count = len(fetched.offsets)
        values = originals = as_objects(fetched.values)
        if any(fetched.schema_ids):  # an id in a header is put where it usually is
            pairs = zip(fetched.schema_ids, fetched.values, strict=True)
            values = as_objects([v if id_ is None or v is None else id_ + v for id_, v in pairs])
        try:
            sizes = np.fromiter(map(len, fetched.values), np.int64, count)  # type: ignore[arg-type]
        except TypeError:  # This way is slower.
            sizes = np.array([len(value or b"") for value in fetched.values])
        return cls(
            partitions=np.full(count, fetched.partition),
            offsets=fetched.offsets,
            timestamps=fetched.timestamps,
            keys=None if fetched.keys is None else as_objects(fetched.keys),
            originals=originals,
            values=values,
            kinds=np.full(count, TEXT, np.int32),
            indexes=np.zeros(count, np.int32),
            counts=np.ones(count, np.int32),
            sizes=sizes + _OVERHEAD_BYTES,
            times=fetched.timestamps / 1000,
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice | Ints) -> Self:
        return self._with_columns(lambda name: getattr(self, name)[rows], [self])

    def size(self) -> int:
        return int(self.sizes.sum())

    def head(self, count: int, size: int) -> Self:
        """The first `count` rows, or those up to the one that reaches `size` bytes."""
        return self[: min(count, int(np.searchsorted(self.sizes[:count].cumsum(), size)) + 1)]

    def blanks(self, *spellings: bytes | None) -> list[int]:
        """The rows whose value is one of these, none of which is longer than `null`."""
        short = np.flatnonzero(self.sizes <= _OVERHEAD_BYTES + len(b"null")).tolist()
        return [row for row in short if self.originals[row] in spellings]

    def writable(self) -> Self:
        """With values and kinds of its own, to be changed in place."""
        return replace(self, values=self.values.copy(), kinds=self.kinds.copy())

    def rewrite(self, rows: Flags | Ints, make: Callable[[bytes], tuple[int, bytes]]) -> None:
        """Replace the kind and the value of these rows by what `make` gives for the value."""
        if len(values := self.values[rows]):
            kinds, made = zip(*map(make, values), strict=True)
            self.kinds[rows], self.values[rows] = kinds, as_objects(made)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return parts[0]._with_columns(
            lambda name: np.concatenate([getattr(part, name) for part in parts]), parts
        )

    def _with_columns(self, make: Callable[[str], Any], sources: Sequence[Self]) -> Self:
        """Copying objects is slow, so values that are still the originals stay one array."""
        names = {name for name, column in vars(self).items() if column is not None}
        if all(source.values is source.originals for source in sources):
            names.remove("values")
        columns = {name: make(name) for name in names}
        return replace(self, **{"values": columns["originals"]} | columns)


def as_objects(values: Sequence[object]) -> Objects:
    return np.fromiter(values, object, len(values))


NO_MESSAGES = Messages.of(Fetched(0, np.empty(0, np.int64), np.empty(0, np.int64), [], [], []))
