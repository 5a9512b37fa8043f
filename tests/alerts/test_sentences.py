"""What alerts say is true, and worth reading."""

import numpy as np
import polars as pl
import pytest
from paging import having, incidents, series

from stream_cluster import OnlineKMeans, Patterns
from stream_cluster.alerts.sentences import about_flag
from stream_cluster.models.results import Finding


def pages(frame, model=None, **options):
    return [line["text"] for line in having("open", incidents(frame, model, **options))]


def test_a_usual_value_that_has_all_but_decayed_is_zero():
    errors = np.zeros(3000)
    errors[:20], errors[2000] = 0.01, 5
    assert pages(series(errors=errors))[-1] == "errors is 5, usually about 0"


def test_a_slight_difference_says_why_it_matters():
    values = np.random.default_rng(0).uniform(0.9779, 0.9781, 2000)
    values[1500] = 0.976
    assert pages(series(m=values)) == [
        "m is 0.976, usually about 0.978 and seldom that far from it"
    ]


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ([], "n is 1, usually about 40 when the rest is as it is"),
        ([{"name": "ms", "value": 9.0}], "n is 1 while ms is 9, which do not usually go together"),
    ],
)
def test_a_combination_is_a_sentence_however_many_are_to_blame(others, words):
    features = [{"name": "n", "value": 1.0, "expected": 40.0}, *others]
    assert about_flag(features, Finding("combination", 1.0, 1, False), timed=True) == words


def test_a_usual_longitude_is_on_the_globe():
    places = np.random.default_rng(0).normal([20, -150], 0.5, (3000, 2))
    places[2500] = 20, 31.5
    frame = pl.DataFrame(places, ["latitude", "longitude"])
    assert "longitude is 31.5, usually about -150" in pages(
        frame, OnlineKMeans(1, metric="haversine")
    )


def test_each_new_pattern_is_news():
    lines = [f"served /item/{n}" for n in range(4000)]
    lines[3000], lines[3020] = "INFO settings were reloaded", "FATAL disk failure"
    found = incidents(pl.DataFrame({"message": lines}), Patterns())
    assert [(line["status"], line["position"]) for line in found[:2]] == [
        ("open", 3000),
        ("worse", 3020),
    ]
    assert "FATAL disk failure" in found[1]["text"]
