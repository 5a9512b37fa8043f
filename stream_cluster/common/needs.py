"""What a model needs of a run, so that nothing outside its package asks for its class."""

from dataclasses import dataclass
from typing import Literal

# vectors: text becomes columns of numbers, gaps are filled, and units are evened out.
# codes: numbers and gaps stay as they are, and each text becomes one whole number.
# text: the model takes the strings themselves, or else numbers as they are.
Encoding = Literal["vectors", "codes", "text"]


@dataclass(frozen=True, kw_only=True)
class Needs:
    encoding: Encoding = "vectors"
    takes_gaps: bool = True  # If not, a record that lacks a feature is rejected by default.
    takes_embeddings: bool = False  # in place of text
    largest_batch: int | None = None  # A slow model would keep a stop or a snapshot waiting.
    finds_time: bool = False  # even where `--time` names no field
    # It follows series through time: they are kept apart and put in order, and both its flags and
    # their silences become incidents.
    monitors: bool = False
