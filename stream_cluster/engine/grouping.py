"""Sorting a batch's rows by key."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints

Key = str | None  # None is the only key of a stream without `--key`


class Groups(NamedTuple):
    keys: list[Key]
    order: Ints  # all rows, key after key, and in order of arrival within each
    bounds: list[int]

    def spans(self) -> Iterator[tuple[Key, slice]]:
        """Each key with its stretch of `order`."""
        return zip(self.keys, (slice(*ends) for ends in pairwise(self.bounds)), strict=True)


def group_rows(keys: pl.Series | None, count: int) -> Groups:
    """Group `count` rows, of which there is at least one."""
    if keys is None or count == 1:
        return Groups([None if keys is None else keys[0]], np.arange(count), [0, count])
    rows = pl.DataFrame({"key": keys, "row": np.arange(count)})
    names, members = rows.group_by("key", maintain_order=True).agg("row").get_columns()
    bounds = [0, *members.list.len().cum_sum()]
    return Groups(names.to_list(), members.explode().to_numpy(), bounds)
