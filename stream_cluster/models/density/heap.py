"""A binary heap of (key, value) pairs, least first. Kernels cannot use `heapq`, which allocates."""

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.compiled import Struct, inline, kernel


class Heap(Struct):
    keys: Floats
    values: Ints
    size: int


@kernel
def push(heap: Heap, key: float, value: int) -> None:
    place = heap.size
    heap.size += 1
    while place > 0 and _comes_before(key, value, heap, (place - 1) // 2):
        place = _fill(heap, place, (place - 1) // 2)
    heap.keys[place], heap.values[place] = key, value


@inline
def pop(heap: Heap) -> None:
    heap.size -= 1
    replace_least(heap, heap.keys[heap.size], heap.values[heap.size])


@kernel
def replace_least(heap: Heap, key: float, value: int) -> None:
    place = 0
    while 2 * place + 1 < heap.size:
        right = 2 * place + 2
        child = right - 1 + _comes_before(heap.keys[right], heap.values[right], heap, right - 1)
        if child == heap.size or _comes_before(key, value, heap, child):
            break
        place = _fill(heap, place, child)
    heap.keys[place], heap.values[place] = key, value


@inline
def _comes_before(key: float, value: int, heap: Heap, place: int) -> bool:
    other = heap.keys[place]
    return bool((key < other) | ((key == other) & (value < heap.values[place])))


@inline
def _fill(heap: Heap, hole: int, source: int) -> int:
    heap.keys[hole], heap.values[hole] = heap.keys[source], heap.values[source]
    return source
