"""Handing out the rows of an array, and taking them back."""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import Struct, inline


class Pool(Struct):
    free: Indices  # a stack, as long as the array
    returned: int
    touched: int  # rows from here on have never been used


@inline
def take(pool: Pool) -> int:
    if pool.returned:
        pool.returned -= 1
        return int(pool.free[pool.returned])
    pool.touched += 1
    return pool.touched - 1


@inline
def give_back(pool: Pool, row: int) -> None:
    pool.free[pool.returned] = row
    pool.returned += 1


@inline
def in_use(pool: Pool) -> int:
    return pool.touched - pool.returned


@inline
def left(pool: Pool) -> int:
    return len(pool.free) - in_use(pool)


def enlarge_pool(pool: Pool, owner: Struct, *names: str, rows: int) -> None:
    """Enlarge a pool together with the arrays of `owner` whose rows it hands out."""
    pool.enlarge("free", rows=rows, keep=pool.returned)
    owner.enlarge(*names, rows=rows, keep=pool.touched)
