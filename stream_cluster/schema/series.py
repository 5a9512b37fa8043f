"""Tables in long form, where each record has one value and names the series that it is of."""

from stream_cluster.schema.sample import Sample
from stream_cluster.schema.schema import Schema

# The likeliest first.
_SERIES_NAMES = (
    *("metric", "metric_name", "metricname", "field", "variable", "parameter", "series"),
    *("sensor", "channel", "measurement", "name"),
)
_LEAST_SHARE = 0.9  # of the records, that name a series
_FEWEST_READINGS = 10  # of the average series


def series_field(schema: Schema, sample: Sample) -> str | None:
    """The field that tells the series apart, if the only number is called a value."""
    numbers = [one.field for one in schema.features if one.field and not one.is_text]
    if list(map(_last_word, numbers)) != ["value"]:
        return None
    tested = {condition.field for condition in schema.where if condition.operator == "="}
    for name in _SERIES_NAMES:
        for field in sample.values:
            if _last_word(field) == name and field not in tested:
                texts = sample.texts(field).drop_nulls()
                is_usual = len(texts) >= _LEAST_SHARE * len(sample)
                if is_usual and 1 < texts.n_unique() <= len(texts) / _FEWEST_READINGS:
                    return field
    return None


def _last_word(field: str) -> str:
    return field.rpartition(".")[2].strip("_").lower()
