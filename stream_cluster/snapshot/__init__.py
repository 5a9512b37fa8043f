"""The stored format: a tree of plain values and arrays in one checksummed file."""

from stream_cluster.snapshot.container import (
    FORMAT_VERSION,
    DamagedSnapshotError,
    State,
    dumps,
    loads,
    read,
    write,
)

__all__ = ["FORMAT_VERSION", "DamagedSnapshotError", "State", "dumps", "loads", "read", "write"]
