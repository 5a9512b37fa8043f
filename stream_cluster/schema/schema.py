"""Which fields are used, and for what. It is stored with snapshots and recordings."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

from stream_cluster.common.needs import Encoding, Needs
from stream_cluster.formats.names import folded
from stream_cluster.options.conditions import Condition
from stream_cluster.options.fields import Fields


@dataclass(frozen=True)
class Feature:
    """One term of `--features`. Its steps apply in the order of these attributes."""

    field: str  # spelled as in the input; empty for count()
    kind: Literal["number", "category", "words"] = "number"
    length: int | None = None  # if the field is an array that is taken whole
    element: int | None = None
    marker: float | None = None  # a value that was seen to stand for "no reading"
    rate: bool = False
    aggregate: str | None = None
    log: bool = False
    values: tuple[str, ...] = ()  # a category's commonest, which get a column each

    @property
    def name(self) -> str:
        """What its values are called. They are shown as they were before any logarithm."""
        name = self.field if self.element is None else f"{self.field}[{self.element}]"
        name = f"rate({name})" if self.rate else name
        return f"{self.aggregate}({name})" if self.aggregate else name

    @property
    def term(self) -> str:
        if self.kind != "number":
            return f"{self.kind}({self.name})"
        return f"log({self.name})" if self.log else self.name

    @property
    def is_text(self) -> bool:
        return self.kind != "number" or self.aggregate == "distinct"

    @property
    def is_number_field(self) -> bool:
        """Whether a format can give its values as numbers, with no step in between."""
        return bool(self.field) and not self.is_text and self.element is None


@dataclass(frozen=True, kw_only=True)
class Schema:
    features: tuple[Feature, ...]
    scale: str = "none"
    incomplete: str = "reject"
    encoding: Encoding = "vectors"
    time: tuple[str, ...] = ()  # no field, one, or a date and a time of day
    time_format: str | None = None
    every: float | None = None  # the seconds in a bucket
    disorder: float = 0.0  # the seconds by which the sample's times were out of order, for buckets
    key: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    describe: str | None = None
    profile: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    missing: tuple[str, ...] = ()
    entity: str | None = None
    delete_when: Condition | None = None
    unquoted: tuple[str, ...] = ()  # copied fields that hold numbers or other JSON, not text
    untyped: tuple[str, ...] = ()  # copied fields that may hold either, so each record decides
    surplus: str | None = None  # in rows without names, the field that only a too long one has
    # Those of "features", "time" and "key" that no option named. They never cost a record.
    guessed: tuple[str, ...] = ()
    first_time: float | None = None  # of the sample, for records above the first that has one
    # Unless None, every number is watched, as a feature or not, but for those of these fields.
    # A name that ends in a dot stands for all the fields within that object.
    unwatched: tuple[str, ...] | None = None
    has_gaps: bool = False  # in the sample, so that a CSV output needs a column for them

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(feature.term for feature in self.features)

    @property
    def copied(self) -> tuple[str, ...]:
        """The fields that go into each verdict as the record had them."""
        entity = (self.entity,) if self.entity else ()
        return tuple(dict.fromkeys([*self.time, *self.key, *entity, *self.keep]))

    @property
    def has_documents(self) -> bool:
        """Whether the model is given each event's text as it is."""
        return self.encoding == "text" and any(feature.is_text for feature in self.features)

    @property
    def allows_gaps(self) -> bool:
        return self.incomplete == "fill" or "features" in self.guessed

    @property
    def is_derived(self) -> bool:
        """Whether an event's values depend on other records than its own."""
        return self.every is not None or any(feature.rate for feature in self.features)

    def is_unwatched(self, field: str) -> bool:
        """For a field that is no feature."""
        if self.unwatched is None or field.startswith("@"):
            return True
        names, objects = self._unwatched
        return folded(field) in names or folded(field).startswith(objects)

    @cached_property
    def _unwatched(self) -> tuple[set[str], tuple[str, ...]]:
        names = set(map(folded, self.unwatched or ()))
        return names, tuple(name for name in names if name.endswith("."))

    def other_feature(self, field: str) -> Feature:
        """What a number is watched as, if it is no feature."""
        return Feature(field, aggregate="mean" if self.every else None)

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = _nested(list, asdict(self))
        return plain

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = _nested(tuple, stored)
        values["features"] = tuple(Feature(**feature) for feature in values["features"])
        values["where"] = tuple(map(Condition._make, values["where"]))
        values["delete_when"] = values["delete_when"] and Condition(*values["delete_when"])
        return cls(**values)


@dataclass(frozen=True)
class Request:
    """What the options and the model ask of a schema."""

    fields: Fields
    needs: Needs = Needs()  # noqa: RUF009 - it is frozen
    entity: str | None = None
    delete_when: str | None = None
    places: bool = False  # The features are a latitude and a longitude.
    inherited: Schema | None = None  # of a trained model or a recording, whose features stay
    recorded: Schema | None = None
    guessed: tuple[str, ...] = ()  # as in a schema, for what was put into `fields` unasked


def _nested(kind: type, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _nested(kind, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return kind(_nested(kind, item) for item in value)
    return value
