"""What a schema takes for granted where the records are samples of metrics."""

from stream_cluster.formats.samples import BUCKET, CREATED, NAME, SERIES, TYPE, label_fields
from stream_cluster.options.conditions import Condition
from stream_cluster.schema.sample import Sample

_TIME_FIELDS = ("time", "timestamp")  # The second is Telegraf's.


def has_series(sample: Sample) -> bool:
    """Whether most of the records are samples."""
    most = max(map(len, sample.values.values()), default=0)
    return 2 * len(sample.values.get(SERIES, ())) > most


def series_labels(sample: Sample) -> set[str]:
    """The fields that say which series a record is of. They are no values, even as digits."""
    if not has_series(sample):
        return set()
    return set().union(*map(label_fields, sample.texts(SERIES).drop_nulls().unique()))


def series_time(sample: Sample) -> str | None:
    """No label is the time, however much it looks like one."""
    return next((name for name in _TIME_FIELDS if name in sample.values), None)


def may_come_later(sample: Sample, name: str) -> bool:
    """Whether it may be a label of later series. `host` for Telegraf's `tags.host` is a mistake."""
    if not has_series(sample) or sample.find(name) is not None:
        return False
    return f"tags.{name}" not in sample.values and name.removeprefix("tags.") not in sample.values


def without_details(where: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """A histogram's sum and count tell of a fault once, where its buckets would page by the dozen.

    Times of creation change only with a restart. The user's own conditions may ask for either.
    """
    tested = {condition.field for condition in where}
    if TYPE in tested:
        return where
    names = [one.value for one in where if one.field == NAME and one.operator in ("=", "~")]
    asked = {kind for kind in (BUCKET, CREATED) if any(f"_{kind}" in name for name in names)}
    if "le" in tested:
        asked.add(BUCKET)
    return (*where, *(Condition(TYPE, "!=", one) for one in (BUCKET, CREATED) if one not in asked))
