"""What a schema takes for granted where the records are samples of metrics."""

from stream_cluster.formats.samples import BUCKET, CREATED, SERIES, TYPE, label_fields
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


def without_details(where: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """A histogram's sum and count tell of a fault once, where its buckets would page by the dozen.

    Times of creation change only with a restart. The user's own conditions may ask for either.
    """
    tested = {condition.field for condition in where}
    left_out = [] if TYPE in tested else [CREATED] if "le" in tested else [BUCKET, CREATED]
    return (*where, *(Condition(TYPE, "!=", kind) for kind in left_out))
