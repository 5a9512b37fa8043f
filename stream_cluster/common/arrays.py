"""Names for the array types used throughout."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]

# Compiled structs read the number of dimensions from these.
Matrix = Annotated[Floats, 2]
Cube = Annotated[Floats, 3]
Singles = NDArray[np.float32]
SingleMatrix = Annotated[Singles, 2]
IndexMatrix = Annotated[Indices, 2]
