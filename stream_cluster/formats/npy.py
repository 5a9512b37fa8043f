"""NumPy's .npy files: a record for each row."""

from pathlib import Path

import numpy as np

from stream_cluster.formats.base import BinaryFormat, FileBatches
from stream_cluster.formats.refusals import read_as
from stream_cluster.formats.tables import from_array
from stream_cluster.options.reading import Reading

_BYTES_IN_BATCH = 8 * 2**20


def _read(path: Path, reading: Reading) -> FileBatches:
    with read_as("NumPy"):
        array = np.atleast_1d(np.load(path, mmap_mode="r", allow_pickle=False))
        step = max(_BYTES_IN_BATCH // max(array[:1].nbytes, 1), 1)
        for start in range(0, len(array) if array.size else 0, step):
            rows = np.array(array[start : start + step], array.dtype.newbyteorder("="), order="C")
            rows = rows if rows.dtype.names else rows.reshape(len(rows), -1)
            yield from_array(rows), (start + len(rows)) / len(array)


FORMAT = BinaryFormat(rb"\x93NUMPY", _read)
