"""The `Detector` by itself. What `watch` pages for is in test_watch_cases.py."""

import doctest
import pickle

import numpy as np
import pytest
from river import anomaly, base
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from stream_cluster import Detector, load
from stream_cluster.errors import UsageError

DAY = 1440


def noise(count, features=1, seed=0):
    return np.random.default_rng(seed).normal(100, 5, (count, features))


def minutes(count):
    return 1.8e9 + 60.0 * np.arange(count)


def findings(verdicts):
    """The cause of each flag, by row."""
    causes = (explanation.finding.cause for explanation in verdicts.explanations)
    return dict(zip(verdicts.anomalies.nonzero()[0].tolist(), causes, strict=True))


def eventful():
    """A wave, a counter, a gauge with gaps and a category, with something wrong in each."""
    random, count = np.random.default_rng(1), 5 * DAY
    wave = noise(count)[:, 0] + 40 * np.sin(2 * np.pi * np.arange(count) / DAY)
    rates, gauge = random.poisson(50, count), noise(count, seed=2)[:, 0]
    codes = random.choice([200.0, 304.0, 404.0], count)
    wave[3000:3010], rates[4000:4020], gauge[5000:5100], codes[6000] = 400, 900, np.nan, 500
    return np.column_stack([wave, rates.cumsum(), gauge, codes]), minutes(count)


def with_category():
    model = Detector()
    model.categorical = (3,)
    return model


def test_its_example_runs():
    test = doctest.DocTestFinder().find(Detector, globs={})[0]
    assert doctest.DocTestRunner().run(test) == (0, 4)


def test_each_flag_says_what_is_wrong_with_which_feature():
    X, times = eventful()
    verdicts = with_category().update(X, times=times)
    why = dict(zip(verdicts.anomalies.nonzero()[0].tolist(), verdicts.explanations, strict=True))
    assert [why[row].gaps.argmax() for row in (3000, 4000, 5010, 6000)] == [0, 1, 2, 3]
    causes = [why[row].finding.cause for row in (3000, 4000, 5010, 6000)]
    assert causes == ["value", "value", "empty", "new"]
    assert why[4000].finding.is_rate
    assert why[4000].finding.observed == pytest.approx(900 / 60)
    assert why[4000].expected[1] == pytest.approx(50 / 60, rel=0.15)
    assert ((verdicts.scores > verdicts.thresholds) == verdicts.anomalies).all()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_batches_and_restarts_change_nothing(size, tmp_path):
    X, times = eventful()
    whole = with_category()
    expected = whole.update(X, times=times)
    model, parts = pickle.loads(pickle.dumps(with_category().clone())), []
    for start in range(0, len(X), size):
        if start and (start % 1400 < size or start < 20):
            model.save(tmp_path / "model.zip")
            model = pickle.loads(pickle.dumps(load(tmp_path / "model.zip")))
        parts.append(model.update(X[start : start + size], times=times[start : start + size]))
    np.testing.assert_array_equal(np.concatenate([part.scores for part in parts]), expected.scores)
    assert model.report() == whole.report()


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9), (-1, 0)])
def test_units_do_not_matter(factor, offset):
    X = noise(3000, 2) - 100
    X[1000, 0], X[2000:2040, 1] = 60, X[2000:2040, 1] + 25
    flags = Detector().update(X).anomalies
    assert flags[1000] and flags[2000:2040].sum() > 20
    np.testing.assert_array_equal(Detector().update(X * [factor, 1] + offset).anomalies, flags)


def test_a_broken_correlation_is_flagged():
    random = np.random.default_rng(0)
    load_, others = random.normal(size=3000), random.normal(size=(3000, 2))
    X = np.column_stack([load_, 1000 * (load_ + 0.05 * random.normal(size=3000)), others])
    X[2500, :2] = 1.5, -1500
    assert findings(Detector().update(X))[2500] == "combination"


def test_one_feature_of_many_is_flagged_and_blamed():
    X = noise(1500, 100)
    X[1200, 37] = 160
    verdicts = Detector().update(X)
    assert list(findings(verdicts)) == [1200]
    assert verdicts.explanations[0].gaps.argmax() == 37


@pytest.mark.parametrize(
    ("cause", "fault", "within"),
    [
        ("flat", lambda values: np.full_like(values, 101.5), 12),
        ("level", lambda values: 108 + 0.6 * (values - 100), 64),
    ],
)
def test_usual_values_in_an_unusual_order_are_flagged(cause, fault, within):
    X = noise(3200)
    X[3000:] = fault(X[3000:])
    row, found = next(item for item in findings(Detector().update(X)).items() if item[0] >= 3000)
    assert found == cause and row <= 3000 + within


def test_a_rush_of_rare_values_is_flagged_each_time():
    codes = np.random.default_rng(0).choice([200.0, 404.0, 500.0], 9000, p=[0.9, 0.099, 0.001])
    codes[5000:5030] = codes[8000:8030] = 500
    model = Detector()
    model.categorical = (0,)
    rare = [row for row, cause in findings(model.update(codes[:, None])).items() if cause == "rare"]
    assert {row // 100 for row in rare} == {50, 80}


def test_a_huge_spike_hides_nothing_after_it():
    X = noise(3000)
    X[1000], X[1500] = 1e90, 150
    assert list(findings(Detector().update(X))) == [1000, 1500]


def test_more_noise_than_before_is_flagged():
    X = noise(3200)
    X[3000:] = 100 + 2.5 * (X[3000:] - 100)
    assert Detector().update(X).anomalies[3000:3064].any()


def test_the_longest_of_tails_is_seldom_flagged():
    spells = 0
    for seed in range(4):
        X = np.random.default_rng(seed).standard_cauchy((100_000, 1))
        spells += (np.diff(Detector().update(X).anomalies.nonzero()[0]) > 50).sum()
    assert spells < 600


def test_a_declared_counter_is_judged_by_its_rate_from_the_start():
    total = 7000 + np.arange(3000) // 600
    total[2500:] += 400
    model = Detector()
    model._expect_counters()
    verdicts = model.update(total[:, None], times=minutes(3000))
    assert list(findings(verdicts)) == [2500] and verdicts.explanations[0].finding.is_rate


def test_a_gross_spike_is_flagged_however_long_the_tail():
    X = np.random.default_rng(0).standard_cauchy((30_000, 1))
    spikes = np.arange(10_000, 30_000, 2000)
    X[spikes] = 10_000
    assert Detector().update(X).anomalies[spikes].all()


def test_outages_do_not_raise_the_limits():
    X = noise(9000)
    for start in range(1000, 8000, 400):
        X[start : start + 10] = 400
    X[8800] = 65
    assert Detector().update(X).anomalies[8800]


def test_a_mild_fault_is_remembered_and_at_last_forgotten():
    X = noise(70_000)
    X[[5000, 15_000, 65_000]] = 130
    assert Detector().update(X).anomalies[[5000, 15_000, 65_000]].tolist() == [True, False, True]


def test_a_collapse_is_flagged_each_time_however_wide_the_band():
    X = np.random.default_rng(0).lognormal(5, 0.6, (9000, 1))
    X[4000:4003] = X[7000:7003] = 0
    assert Detector().update(X).anomalies[[4002, 7002]].all()


def test_a_counter_that_often_resets_stays_a_counter():
    rises = np.random.default_rng(0).poisson(40, 3000)
    rises[2905] = 900
    total = rises.cumsum()
    for reset in range(100, 3000, 10):
        total[reset:] -= total[reset - 1]
    verdicts = Detector().update(total[:, None])
    assert findings(verdicts).get(2905) == "value" and verdicts.explanations[-1].finding.is_rate


def test_one_new_value_does_not_hide_a_second():
    codes = np.full((1100, 1), 200.0)
    codes[1000], codes[1050] = 500, 503
    model = Detector()
    model.categorical = (0,)
    assert findings(model.update(codes)) == {1000: "new", 1050: "new"}


def test_a_learnt_job_is_flagged_when_it_grows():
    X = noise(8 * DAY).reshape(8, DAY)
    X[:, 600:605] += 300
    X[7, 600:605] += 2000
    flags = Detector().update(X.reshape(-1, 1), times=minutes(X.size)).anomalies.reshape(8, DAY)
    assert flags[3:, 600:605].any(axis=1).tolist() == [False] * 4 + [True]


def test_a_rush_hour_that_missed_a_day_is_still_expected():
    X = noise(9 * DAY).reshape(9, DAY)
    X[[0, 1, 2, 3, 5, 7, 8], 600:720] += 300
    flags = Detector().update(X.reshape(-1, 1), times=minutes(X.size)).anomalies.reshape(9, DAY)
    assert flags[0, 600:720].any() and not flags[7:, 600:720].any()


def test_rounding_is_not_a_change():
    X = np.full((2100, 1), 0.3)
    X[2000] = 0.1 + 0.2
    assert not Detector().update(X).anomalies.any()


def test_a_weekday_that_looks_like_a_sunday_is_flagged():
    hours = np.arange(0, 5 * 7 * 24, 0.5)
    is_busy = (hours // 24 % 7 < 5) & (hours % 24 >= 9) & (hours % 24 < 17)
    is_busy[hours // 24 == 30] = False
    X = noise(len(hours)) + 100 * is_busy[:, None]
    flagged = hours[Detector().update(X, times=3600 * hours).anomalies]
    assert set(flagged[flagged > 14 * 24] // 24) == {30}


@pytest.mark.parametrize(("weekdays", "learnt_by"), [({0, 1, 2, 3, 4}, 2), ({6}, 14)])
def test_a_job_on_working_days_or_once_a_week_is_learnt(weekdays, learnt_by):
    X = noise(35 * DAY).reshape(35, DAY)
    X[[day % 7 in weekdays for day in range(35)], 600:605] += 300
    flags = Detector().update(X.reshape(-1, 1), times=minutes(X.size)).anomalies.reshape(35, DAY)
    assert 0 < flags[:, 600:605].any(axis=1).nonzero()[0].max() < learnt_by


def test_scores_rank_a_table_as_well_as_an_isolation_forest():
    random = np.random.default_rng(0)
    centres = random.normal(0, 3, (3, 6))[random.integers(3, size=3000)]
    is_odd = random.random(3000) < 0.03
    X = centres + random.normal(size=(3000, 6)) * np.where(is_odd, 2.2, 1)[:, None]
    X *= 10.0 ** np.arange(6)
    theirs = -IsolationForest(n_estimators=30, random_state=0).fit(X).score_samples(X)
    ours = Detector().update(X).scores
    assert roc_auc_score(is_odd[500:], ours[500:]) > roc_auc_score(is_odd[500:], theirs[500:])


def test_more_sensitivity_flags_more():
    X = np.random.default_rng(0).lognormal(size=(5000, 1))
    low, usual, high = (Detector(sensitivity=s).update(X).anomalies.sum() for s in (0.2, 1, 5))
    assert low < usual < high


def test_it_has_no_clusters():
    X, times = eventful()
    model = with_category()
    verdicts, report = model.update(X, times=times), model.report()
    assert set(verdicts.labels) == {-1} and not verdicts.changes and not report.clusters
    assert (report.events, report.anomalies) == (len(X), verdicts.anomalies.sum())


def test_judging_learns_nothing():
    model = Detector()
    model.update(noise(400))
    before = pickle.dumps(model)
    assert model.judge([[101], [1000], [np.nan]]).anomalies.tolist() == [False, True, False]
    assert model.score_one({0: 1000}) > 1
    assert pickle.dumps(model) == before


def test_river_scores_an_event_as_update_does():
    X = noise(300, 2)
    model, scores = Detector(), []
    assert isinstance(model, base.AnomalyDetector)
    for a, b in X:
        scores.append(model.score_one({"a": a, "b": b}))
        model.learn_one({"a": a, "b": b})
    np.testing.assert_array_equal(scores, np.nan_to_num(Detector().update(X).scores))
    assert anomaly.ThresholdFilter(model, 1.0).classify(model.score_one({"a": 100, "b": 900}))


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="row 1: a value is infinite"):
        Detector().update([[1.0], [np.inf]])
    with pytest.raises(ValueError, match="sensitivity must be between"):
        Detector(sensitivity=0)
    with pytest.raises(ValueError, match="4096 features"):
        Detector().update(np.zeros((1, 5000)))


def test_a_state_with_a_wild_index_is_refused():
    model = Detector()
    model.update(noise(100))
    state = model.to_state()
    state["learnt"]["stream"]["views"][:] = 0x7F
    with pytest.raises(UsageError, match="damaged"):
        Detector.from_state(state)


def test_memory_does_not_grow():
    model = Detector()
    model.update(noise(100))
    young = len(pickle.dumps(model))
    model.update(noise(50_000), times=minutes(50_000))
    assert len(pickle.dumps(model)) < min(young + 100, 50_000)


@pytest.mark.parametrize("seed", range(6))
def test_wild_values_and_times_leave_it_sound(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4000, 4)) * 10.0 ** random.integers(-300, 99, 4)
    X[:, 1] = np.abs(X[:, 1]).cumsum() / 4000
    is_wild = random.random(X.shape) < random.choice([0.002, 0.05, 0.6])
    X[is_wild] = random.choice([np.nan, 0, 1e100, -1e100, 5e-324, 2.0**52], is_wild.sum())
    times = random.choice([0, 1e-9, 60, 3e5, -1e4], 4000).cumsum() * (1e12 if seed == 5 else 1)
    model = with_category()
    scores = model.update(X, times=times).scores
    assert np.isfinite(scores[model.warm_up :]).all()
    assert Detector.from_state(model.to_state()).report() == model.report()


@pytest.mark.parametrize("timed", [True, False])
def test_single_events_get_the_verdicts_of_a_batch(timed):
    random = np.random.default_rng(0)
    X = random.standard_t(2, (3000, 3)) + 50 * (np.arange(3000) // 1000)[:, None]
    X[random.random(X.shape) < 0.01] = np.nan
    times = 1e9 + 600.0 * np.arange(3000) - random.integers(0, 900, 3000) if timed else None
    together, alone = Detector(), Detector()
    verdicts = together.update(X, times=times)
    singles = []
    for row, x in enumerate(X.tolist()):
        singles.append(alone.update_one(x, time=times[row] if timed else None))
        with pytest.raises(ValueError, match="infinite"):
            alone.update_one([1.0, np.inf, 1.0])
    columns = verdicts.ids, verdicts.labels, verdicts.scores, verdicts.anomalies
    np.testing.assert_array_equal(singles, np.column_stack(columns))
    assert verdicts.anomalies.any()
    assert alone.report() == together.report()
    with pytest.raises(ValueError, match="time"):
        alone.update_one(X[0], time=np.nan)
