"""The little that the kernels need on top of numba. All use of its internals is in here."""

from stream_cluster.compiled.jit import entry, inline, kernel, release_gil, retake_gil, view
from stream_cluster.compiled.struct import Struct, zeros

NONE = -1  # no such slot, node or cluster

__all__ = [
    "NONE",
    "Struct",
    "entry",
    "inline",
    "kernel",
    "release_gil",
    "retake_gil",
    "view",
    "zeros",
]
