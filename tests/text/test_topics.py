"""Texts and embeddings into topics."""

from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from texts import embeddings, mixed, noise, replay, stories, words_of_story

from stream_cluster import Topics
from stream_cluster.models.topics import vocabulary


@pytest.fixture(params=[stories, embeddings])
def events_of(request):
    return request.param


@pytest.mark.parametrize("count", [2, 10, 60])
def test_labels_are_right_on_arrival(events_of, count):
    topics = mixed(2000, count)
    assert adjusted_rand_score(topics, Topics().update(events_of(topics)).labels) > 0.93


def test_what_all_embeddings_share_is_taken_off():
    topics = mixed(2000, 10)
    labels = Topics().update(embeddings(topics, offset=2.5)).labels
    assert adjusted_rand_score(topics[500:], labels[500:]) > 0.95


def test_a_new_story_is_born_at_once_and_flagged(events_of):
    model = Topics()
    old = model.update(events_of(mixed(4000, 40))).labels
    verdicts = model.update(events_of([77] * 120, seed=1))
    assert verdicts.changes[0] == ("born", verdicts.labels[0], (), 4000) and verdicts.anomalies[0]
    assert Counter(verdicts.labels)[verdicts.labels[0]] > 110
    assert not set(verdicts.labels) & set(old)


def test_a_new_story_that_resembles_an_old_one_does_not_take_it_over():
    model = Topics(similarity=0.3)
    model.update(embeddings(mixed(2000, 20)))
    old = model.predict(embeddings([3]))[0]
    alike = embeddings([77] * 50, seed=1) + 0.3 * embeddings([3] * 50, seed=2)
    assert model.predict(alike[:1])[0] == old
    verdicts = model.update(alike)
    assert verdicts.labels[0] == old and old not in verdicts.labels[2:]
    assert verdicts.changes[0] == ("born", verdicts.labels[-1], (), 2001) and verdicts.anomalies[1]


def test_a_burst_does_not_take_the_id_of_a_stray_old_text(events_of):
    topics, model = mixed(2000, 20), Topics()
    topics[700] = 77
    old = model.update(events_of(topics)).labels[700]
    verdicts = model.update(events_of([77] * 50, seed=1))
    assert verdicts.labels[0] == old and old not in verdicts.labels[5:]
    assert ("born", verdicts.labels[-1]) in [change[:2] for change in verdicts.changes]
    surge = model.update(events_of([topics[0]] * 300, seed=2))
    assert not [change for change in surge.changes if change.kind == "died"]


def test_a_higher_similarity_gives_narrower_topics():
    broad, narrow = mixed(1500, 4), mixed(1500, 5, seed=1)
    own = [10 + 5 * one + other for one, other in zip(broad, narrow, strict=True)]
    vectors = embeddings(broad) + embeddings(own, seed=1) * 0.8
    for similarity, truth in (0.1, broad), (0.65, own):
        model = Topics(similarity)
        model.update(vectors)
        assert adjusted_rand_score(truth, model.predict(vectors)) > 0.8
        assert model.similarity_ == similarity


def test_a_topic_has_telling_words_examples_and_times():
    topics = mixed(600, 6)
    texts, model = stories(topics), Topics()
    verdicts = model.update(texts, times=np.arange(600.0))
    for cluster in model.report().clusters:
        (topic,) = {topics[texts.index(example)] for example in cluster.examples}
        assert set(cluster.description.split()) <= set(words_of_story(topic))
        assert len(cluster.examples) == 3
        assert cluster.first_seen < 100 < 500 < cluster.last_seen
    assert verdicts.changes[0].description == texts[0]


def test_embeddings_are_described_by_their_texts():
    topics, model = mixed(300, 3), Topics()
    model.update(embeddings(topics), texts=stories(topics))
    cluster = model.report().clusters[0]
    assert set(cluster.description.split()) <= set(words_of_story(topics[0])) and cluster.examples
    with pytest.raises(ValueError, match="one text for each row"):
        model.update(embeddings(topics), texts=["a"])


@pytest.mark.parametrize("half_life", [100, "100s", timedelta(seconds=100)])
def test_old_topics_fade_and_die(events_of, half_life):
    topics = [*mixed(300, 3), *(3 + topic for topic in mixed(1200, 3))]
    model = Topics(half_life=half_life)
    verdicts = model.update(events_of(topics), times=np.arange(1500.0))
    clusters = model.report().clusters
    assert replay(verdicts.changes) == {one.id for one in clusters}
    assert not {one.id for one in clusters} & set(verdicts.labels[:300])
    total = (0.5 ** (np.arange(1500) / 100)).sum()
    assert sum(one.size for one in clusters) == pytest.approx(total, rel=0.01)


def test_without_a_half_life_sizes_add_up(events_of):
    model = Topics()
    verdicts = model.update(events_of(mixed(3000, 100)))
    assert sum(one.size for one in model.report().clusters) == 3000
    assert replay(verdicts.changes) == {one.id for one in model.report().clusters}


@pytest.mark.parametrize("of_words", [True, False])
def test_noise_is_dropped_and_said_but_a_common_topic_stays(of_words):
    events = noise(4000) if of_words else np.random.default_rng(0).normal(size=(4000, 400))
    events[::20] = stories([0] * 200) if of_words else embeddings([0] * 200, dimensions=400)
    model = Topics()
    verdicts, report = model.update(events), model.report()
    assert len(report.clusters) == 2000 and max(one.size for one in report.clusters) > 190
    assert replay(verdicts.changes) == {one.id for one in report.clusters}
    assert report.noise + sum(one.size for one in report.clusters) == 4000


def test_rare_words_are_forgotten_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MOST_KEPT", 500)
    monkeypatch.setattr(Topics, "most_clusters", 20)
    texts, topics = noise(7000), mixed(1400, 3)
    texts[::5] = stories(topics)
    whole, parts = Topics(0.3), Topics(0.3)
    labels = whole.update(texts).labels
    for start in range(0, 7000, 900):
        assert (
            parts.update(texts[start : start + 900]).labels == labels[start : start + 900]
        ).all()
        parts = Topics.from_state(parts.to_state())
    assert len(whole.to_state()["learnt"]["words"]) < 8000
    assert adjusted_rand_score(topics[100:], labels[::5][100:]) > 0.9


def test_long_texts_empty_ones_and_other_scripts():
    long = [" ".join(noise(400, seed)) for seed in (1, 2)]
    texts = [
        *long,
        "",
        "123 !",
        "快递还没有送到",
        "无法重置密码",
        *long,
        "快递送到了吗",
        "x" * 2_000_000,
    ]
    assert Topics(0.2).update(texts).labels.tolist() == [0, 1, 2, 2, 3, 4, 0, 1, 3, 5]


def test_the_scale_and_precision_of_embeddings_do_not_matter():
    vectors = embeddings(mixed(500, 5)).astype(np.float32)
    labels = Topics().update(vectors).labels.tolist()
    for other in vectors.astype(float) * 2.0**200, vectors.tolist(), list(vectors):
        assert Topics().update(other).labels.tolist() == labels


def test_wrong_input_is_refused_and_changes_nothing():
    of_words, of_vectors = Topics(), Topics()
    of_words.update(["a b"])
    of_vectors.update([[1.0, 2.0]])
    for model, X, message in [
        (of_words, [[1.0, 2.0]], "row 0: it is no text but list"),
        (of_vectors, ["a b"], "has learnt embeddings"),
        (of_vectors, [[1.0, 1.0], [0.0, 0.0]], "row 1"),
        (of_vectors, [[1.0, np.nan]], "row 0"),
        (of_vectors, [[1.0, 2.0, 3.0]], "wrong width"),
        (Topics(), [[1.0], [2.0]], "several numbers"),
        (Topics(half_life="1h"), ["a b"], "needs each event's time"),
    ]:
        before = model.report()
        with pytest.raises(ValueError, match=message):
            model.update(X)
        assert model.report() == before


@pytest.mark.parametrize(
    "settings", [{"similarity": 0}, {"similarity": "high"}, {"half_life": -1}, {"embed": ""}]
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must"):
        Topics(**settings)
