"""Finding the fields that tell a stream's series apart, which a detector must not mix."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from stream_cluster.schema.inference import Inference
from stream_cluster.schema.sample import SAMPLE_RECORDS, name_list
from stream_cluster.schema.schema import Request

# Patterns for the names of fields, the likeliest first.
_METRIC_NAMES = (
    *("metric(_?name)?", "field", "variable", "parameter", "series"),
    *("sensor", "channel", "measurement", "name"),
)
_SOURCE_NAMES = (
    "(host|server|instance|node|pod|device|sensor|machine|station|service)(_?(id|name))?",
    "id",
)
_LEAST_SHARE = 0.9  # of the records, that name a series
_FEWEST_READINGS = 10  # of the average series


def keyed_by_series(request: Request, inference: Inference) -> Inference:
    """Key a table in long form by its metric, and any table by a field that is called series.

    Whether hosts are alike is for the user to say.
    """
    fields = request.fields
    if not request.needs.monitors or request.inherited or request.recorded or fields.key:
        return inference
    if inference.schema.key:  # Samples of metrics name their series themselves.
        return inference
    numbers = [one.field for one in inference.schema.features if one.field and not one.is_text]
    is_long = list(map(_last_word, numbers)) == ["value"] and not (fields.features or fields.ignore)
    is_named = any(_last_word(name) == "series" for name in (*fields.features, *fields.ignore))
    is_wide = not (is_long or is_named or "series" in map(_last_word, numbers))
    names = _METRIC_NAMES if is_long else ["series"] if is_wide else []
    if metric := _series_field(inference, names, may_be_one=True):
        guessed = (*request.guessed, "key")
        keyed = replace(request, fields=replace(fields, key=[metric]), guessed=guessed)
        inference = Inference(keyed, inference.sample)
        inference.notices.append(f"Key: {name_list([metric])}, which names each series.")
    if source := _series_field(inference, _SOURCE_NAMES):
        key = name_list([shlex.quote(",".join([*inference.schema.key, source]))])
        inference.notices.append(
            f"To compare each {name_list([source])} with its own past, and to hear when one falls "
            f"silent, add --key {key}."
        )
    return inference


def _series_field(
    inference: Inference, names: Sequence[str], *, may_be_one: bool = False
) -> str | None:
    """A field with such a name, which most records have, and whose values come again and again.

    If `may_be_one`, the first series may fill the sample, unless another field varies.
    """
    sample, schema = inference.sample, inference.schema
    taken = {*schema.key, *(one.field for one in schema.where if one.operator == "=")}
    constant = None
    for name in names:
        for field in sample.values:
            if field not in taken and re.fullmatch(name, _last_word(field)):
                texts = sample.texts(field).drop_nulls()
                is_usual = len(texts) >= _LEAST_SHARE * len(sample)
                if is_usual and 1 < texts.n_unique() <= len(texts) / _FEWEST_READINGS:
                    return field
                if is_usual and texts.n_unique() == 1:
                    constant = constant or field
    return constant if may_be_one and len(sample) >= SAMPLE_RECORDS else None


def _last_word(field: str) -> str:
    return field.rpartition(".")[2].strip("_").lower()
