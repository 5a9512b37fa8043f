"""From the terms of `--features`, such as `log(bytes)` or `p95(latency)`, to features."""

import re
from collections.abc import Sequence
from dataclasses import replace

from stream_cluster.errors import UsageError
from stream_cluster.schema.kinds import kind_of, shape_of
from stream_cluster.schema.sample import Sample
from stream_cluster.schema.schema import Feature

AGGREGATES = ("count", "sum", "mean", "max", "p95", "distinct")
_FUNCTIONS = ("log", "rate", "category", "words", *AGGREGATES)

_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_ELEMENT = re.compile(r"(.+)\[(\d{1,6})\]", re.DOTALL)


def parse_terms(terms: Sequence[str], sample: Sample, *, bucketed: bool) -> list[Feature]:
    """A field that is really named like a term wins. An object stands for all its fields."""
    features = []
    for term in _with_brackets_closed(sample.rejoined(terms)):
        for feature in _parse(term, sample):
            if feature.kind == "number" and not feature.aggregate and _is_bare_field(feature):
                feature = replace(feature, kind=kind_of(feature.field, sample.values))
            features.append(_in_buckets(feature) if bucketed else _by_itself(feature))
    return list(dict.fromkeys(features))


def _is_bare_field(feature: Feature) -> bool:
    return feature.term == feature.field


def _with_brackets_closed(pieces: Sequence[str]) -> list[str]:
    """The option is split at every comma, also at one in a field's name inside a term."""
    terms: list[str] = []
    for piece in pieces:
        if terms and terms[-1].count("(") > terms[-1].count(")") and ")" in piece:
            terms[-1] += f", {piece}"
        else:
            terms.append(piece)
    return terms


def _parse(term: str, sample: Sample) -> list[Feature]:
    term = term.strip()
    if sample.find(term) is None:
        if call := _CALL.fullmatch(term):
            return _call(call[1].lower(), call[2].strip(), term, sample)
        if element := _ELEMENT.fullmatch(term):
            return [Feature(sample.resolve(element[1], "--features"), element=int(element[2]))]
    name = sample.resolve(term, "--features")
    inner = [field for field in sample.values if field.startswith(f"{name}.")]
    names = [name] if name in sample.values else inner
    return [Feature(field, length=shape_of(sample.values[field])) for field in names]


def _call(function: str, argument: str, term: str, sample: Sample) -> list[Feature]:
    if function not in _FUNCTIONS:
        raise UsageError(
            f"--features: {term} is neither a field nor a known term. "
            f"The terms are {', '.join(f'{name}()' for name in _FUNCTIONS)}"
        )
    if (function == "count") != (not argument):
        rule = "takes no field" if function == "count" else "needs a field"
        raise UsageError(f"--features: {function}() {rule}")
    if function == "count":
        return [Feature("", aggregate="count")]
    return [_applied(function, feature, term) for feature in _parse(argument, sample)]


def _applied(function: str, inner: Feature, term: str) -> Feature:
    is_number = inner.kind == "number" and not inner.log
    if function == "log" and is_number:
        return replace(inner, log=True)
    if _is_bare_field(inner) and function == "distinct":
        return Feature(inner.field, aggregate="distinct")
    if _is_bare_field(inner) and function in ("category", "words"):
        return Feature(inner.field, "category" if function == "category" else "words")
    if is_number and not inner.aggregate:
        if function == "rate" and not inner.rate:
            return replace(inner, rate=True)
        if function in ("sum", "mean", "max", "p95"):
            return replace(inner, aggregate=function)
    raise UsageError(f"--features: in {term}, {function}() cannot take {inner.term}")


def _in_buckets(feature: Feature) -> Feature:
    if feature.kind != "number":
        raise UsageError(
            f"--features: a bucket of --every has many values of {feature.field}, which is text. "
            f"Count them with distinct({feature.field})"
        )
    return feature if feature.aggregate else replace(feature, aggregate="mean")


def _by_itself(feature: Feature) -> Feature:
    if feature.aggregate:
        raise UsageError(f"--features {feature.name} needs --every, the length of a bucket")
    return feature
