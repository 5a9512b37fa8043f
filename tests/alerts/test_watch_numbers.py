"""What `watch` makes of coarse gauges, jobs and many metrics, and a guard on its paging."""

import numpy as np
import polars as pl
import pytest
from paging import DAY, having, incidents, noise, series, stamps

from stream_cluster import Detector


def spells(X, step=60.0):
    """The first row of each spell of flags, as `watch` would group them."""
    X = np.reshape(X, (len(X), -1))
    flags = Detector().update(X, times=1.8e9 + step * np.arange(len(X))).anomalies.nonzero()[0]
    return flags[np.diff(flags, prepend=-99) > 50]


def with_job(count, starts, length=5, seed=0):
    values = noise(count, seed)
    values[(np.asarray(starts)[:, None] + np.arange(length)).ravel()] += 300
    return values


def metrics(X):
    return series(**{f"m{number}": column for number, column in enumerate(X.T)})


@pytest.mark.parametrize("seed", range(5))
def test_each_lone_spike_is_flagged(seed):
    spikes = np.arange(1000, 18_000, 1000) + np.random.default_rng(seed).integers(-200, 200, 17)
    values = noise(18_000, seed)
    values[spikes] = 160
    assert set(spikes) <= set(spells(values))


@pytest.mark.parametrize("share", [0.0005, 0.002, 0.01])
def test_the_least_step_of_a_still_gauge_is_no_fault(share):
    is_moved = np.random.default_rng(0).random(20_000) < share
    for values in (100 + 0.1 * is_moved, 500e9 - 4096.0 * is_moved.cumsum(), 0.25 * is_moved):
        assert len(spells(values)) <= 1
        values[19_000] = 1.5 * values[0] + 5
        assert 19_000 in spells(values)


@pytest.mark.parametrize("jitter", [0, 0.01, 0.6])
def test_uptime_is_not_stuck_but_a_stalled_counter_is(jitter):
    uptime = 5000 + 60.0 * np.arange(9000)
    uptime[:3000] += np.random.default_rng(0).uniform(0, 2 * jitter, 3000)
    uptime[6000:] -= uptime[5999]
    assert not len(spells(uptime.round() if jitter > 0.5 else uptime))
    uptime[8000:] = uptime[7999]
    assert spells(uptime.round()).tolist() == [8000]


@pytest.mark.parametrize(("period", "jitter"), [(420, 0), (420, 2), (1000, 0), (DAY, 8), (5000, 0)])
def test_a_job_of_any_period_is_learnt_and_an_outage_between_runs_is_not(period, jitter):
    starts = 300 + period * np.arange(14) + np.random.default_rng(0).integers(0, jitter + 1, 14)
    outage = starts[-2] + period // 3
    found = spells(with_job(starts[-1] + 99, [*starts, outage]))
    is_paged = [((start <= found) & (found < start + 5)).any() for start in [*starts, outage]]
    assert is_paged[0] and is_paged[-1] and not any(is_paged[5:-1]) and len(found) <= 7


def test_a_job_on_the_first_of_each_month_is_learnt():
    days = np.diff(np.arange("2027-01", "2028-01", dtype="M8[M]").astype("M8[D]")).astype(int)
    starts = 96 * np.r_[3, 3 + days.cumsum()] + 8
    found = spells(with_job(starts[-1] + 99, starts, length=3), step=900.0)
    assert starts[0] in found and not np.isin(starts[3:], found).any() and len(found) <= 4


@pytest.mark.parametrize("period", [420, DAY])
def test_a_job_that_does_not_run_pages_once(period):
    starts = 300 + period * np.arange(14)
    lines = incidents(series(load=with_job(starts[-1] + 99, np.delete(starts, 10))))
    (page,) = [one for one in lines if one["position"] > starts[5] and one["status"] != "resolved"]
    assert starts[10] < page["position"] <= starts[10] + 24
    assert page["features"][0]["cause"] == "missed"
    assert page["features"][0]["expected"] == pytest.approx(400, abs=20)


@pytest.mark.parametrize("length", [10, 30, 120, 240])
def test_a_daily_job_of_any_length_and_hour_is_missed(length):
    others = 0
    for seed in range(8):
        starts = 97 + 131 * seed + DAY * np.arange(16)
        found = spells(with_job(16 * DAY, np.delete(starts, 12), length, seed))
        assert ((starts[12] <= found) & (found < starts[12] + length + 60)).sum() == 1
        others += (found > starts[3]).sum() - 1
    assert others <= 2


def test_a_job_leaves_no_echo_as_it_leaves_the_mean():
    starts, missed, others = 200 + 288 * np.arange(14), 0, 0
    for seed in range(10):
        found = spells(with_job(14 * 288, np.delete(starts, 11), 6, seed), step=300.0)
        is_missed = (starts[11] <= found) & (found < starts[11] + 30)
        missed, others = missed + is_missed.any(), others + (found[~is_missed] > starts[5]).sum()
    assert missed == 10 and others <= 1


def test_a_job_that_shows_in_many_metrics_is_learnt():
    starts = 300 + DAY * np.arange(8)
    X = np.column_stack([with_job(8 * DAY, starts, seed=seed) for seed in range(8)])
    assert spells(np.c_[X, np.random.default_rng(9).normal(size=(8 * DAY, 8))]).max() <= starts[2]


def test_a_wave_of_any_period_is_learnt():
    values = noise(6 * DAY) + 80 * np.sin(2 * np.pi * np.arange(6 * DAY) / 600)
    crest = 13 * 600 + 150
    values[crest - 99 : crest + 99] -= 120 * np.hanning(198)  # too slow for a step
    (found,) = spells(values)[spells(values) > 3 * DAY]
    assert crest - 99 < found < crest


@pytest.mark.parametrize("follows", ["Europe/Berlin", "UTC"])
def test_a_job_may_keep_to_either_time_when_the_clocks_change(follows):
    times = stamps(73 * DAY + 5 * np.arange(288 * 20)).dt.replace_time_zone("UTC")
    hours = times.dt.convert_time_zone(follows).dt.hour().to_numpy()
    local = times.dt.convert_time_zone("Europe/Berlin").dt.strftime("%Y-%m-%dT%H:%M:%S%:z")
    assert {text[-6:] for text in local[288 * 10 :]} == {"+01:00", "+02:00"}
    frame = pl.DataFrame({"time": local, "load": noise(len(times)) + 300 * (hours == 22)})
    assert max(line["position"] for line in having("open", incidents(frame))) < 288 * 4


@pytest.mark.parametrize("count", [1, 10, 100])
@pytest.mark.parametrize(("draw", "most"), [("normal", 1), ("poisson", 1), ("lognormal", 15)])
def test_false_flags_do_not_grow_with_the_metrics(count, draw, most):
    X = getattr(np.random.default_rng(count), draw)(3, size=(8000, count))
    assert len(spells(X)) <= most


def test_many_metrics_that_are_each_a_little_off_page_once_and_the_worst_are_named():
    X = noise((3000, 40))
    X[2500:2505, :20] = X[2500:2505, :20] / 5 + 98
    X[2500:2505, 7] += 3
    (page,) = [line for line in incidents(metrics(X)) if line["status"] != "resolved"]
    names = [feature["name"] for feature in page["features"]]
    assert page["position"] == 2500 and len(names) == 3 and page["text"].startswith("m7 is")
    assert set(names) < {f"m{number}" for number in range(20)}


def test_a_field_that_is_mostly_empty_does_not_hide_a_broken_correlation():
    X = noise((3000, 3))
    X[:, 1], X[np.arange(3000) % 50 > 0, 2] = X[:, 0] + X[:, 1] / 20, np.nan
    X[2501, :2] = 108, 97
    assert spells(X).tolist() == [2501]


def generated(count, rows, step, tail, seed):
    """Metrics that share a daily wave and a restless load, and the starts of 12 faults in them."""
    random = np.random.default_rng(seed)
    wave = np.sin(2 * np.pi * np.arange(rows) * step / 86_400)
    load = np.convolve(random.standard_t(tail, rows), 0.7 ** np.arange(20), "same")
    X = random.standard_t(tail, (rows, count)) + np.outer(load, random.uniform(0, 1, count))
    X += np.outer(wave, random.uniform(0, 8, count))
    starts = np.linspace(0.25, 0.95, 12) * rows + random.uniform(-0.01, 0.01, 12) * rows
    for start in starts.astype(int):
        hit = random.choice(count, max(count // 4, 1), replace=False)
        X[start : start + random.integers(3, 15), hit] += random.choice([-1, 1]) * random.uniform(
            10, 30
        )
    return X, starts.astype(int)


@pytest.mark.parametrize(
    ("count", "rows", "step", "tail", "least_found", "most_false"),
    [
        (1, 12_000, 300, 4, 24, 18),
        (1, 3000, 3600, 6, 28, 8),
        (38, 12_000, 60, 4, 32, 45),
        (19, 9000, 300, 8, 33, 15),
    ],
    ids=["one metric", "hourly", "a server", "an application"],
)
def test_paging_is_no_worse(count, rows, step, tail, least_found, most_false):
    """Of 36 faults it finds 27, 30, 35 and 36, with 11, 3, 34 and 9 false spells."""
    found = false = 0
    for seed in range(3):
        X, starts = generated(count, rows, step, tail, seed)
        late = spells(X, step)[:, None] - starts
        is_in_fault = (late >= 0) & (late < 20)
        found, false = (
            found + is_in_fault.any(axis=0).sum(),
            false + (~is_in_fault.any(axis=1)).sum(),
        )
    assert found >= least_found and false <= most_false


def test_a_job_that_has_ended_excuses_nothing_later():
    values = noise(40 * DAY)
    for day in range(5):
        values[day * DAY + 600 : day * DAY + 600 + 30] = np.nan
    fault = 38 * DAY + 600
    values[fault : fault + 200] = np.nan
    found = spells(values)
    assert ((fault <= found) & (found < fault + 200)).any()
