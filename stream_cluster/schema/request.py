"""What the options and the model ask of a schema."""

from dataclasses import dataclass, field

from stream_cluster.common.needs import Needs
from stream_cluster.options.fields import Fields
from stream_cluster.schema.schema import Schema


@dataclass(frozen=True)
class Request:
    fields: Fields
    needs: Needs = field(default_factory=Needs)
    entity: str | None = None
    delete_when: str | None = None
    places: bool = False  # The features are a latitude and a longitude.
    inherited: Schema | None = None  # of a trained model or a recording, whose features stay
    recorded: Schema | None = None
