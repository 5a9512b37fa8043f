"""What the options and the model ask of a schema."""

from dataclasses import dataclass

from stream_cluster.options.fields import Fields
from stream_cluster.schema.schema import Schema


@dataclass(frozen=True)
class Request:
    fields: Fields
    entity: str | None = None
    delete_when: str | None = None
    fills_gaps: bool = True  # unless `fields` says otherwise
    raw: bool = False  # The model takes raw values, so text and time are found for it too.
    places: bool = False  # The features are a latitude and a longitude.
    inherited: Schema | None = None  # of a trained model or a recording, whose features stay
    recorded: Schema | None = None
