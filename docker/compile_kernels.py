"""Use each model in each way that has kernels of its own, so that all of them are cached."""

import logging
import os
import pickle

import numpy as np

from stream_cluster import Detector, Engine, IncrementalDBSCAN, IncrementalHDBSCAN, OnlineKMeans

logging.disable(logging.WARNING)  # advice on eps means nothing for these random points
random = np.random.default_rng(0)
for width in (2, 8, 64):
    X = 1 + random.random((3000, width)) + 5 * random.integers(0, 4, (3000, 1))
    for model in (
        OnlineKMeans("auto"),
        OnlineKMeans(4, half_life=1000),
        OnlineKMeans(4, metric="kl"),
        OnlineKMeans(4, metric="cosine"),
        IncrementalDBSCAN("auto", window=1000),
        IncrementalDBSCAN(metric="manhattan", window=1000),
        IncrementalDBSCAN(metric="chebyshev", window=1000),
        IncrementalDBSCAN(0.01, metric="cosine", window=1000),
        IncrementalHDBSCAN(window=1000),
        IncrementalHDBSCAN(10, metric="cosine", window=2000),
    ):
        Engine(model).run(X)
        restored = pickle.loads(pickle.dumps(model))
        restored.update_one(X[0])
        restored.judge(X[:10])
        restored.predict(X[:10])
        if isinstance(restored, IncrementalDBSCAN | IncrementalHDBSCAN):
            restored.delete(restored.points().ids[:1])

# Embeddings come as float32, and a long window of them is searched by matrix products.
X = random.normal(size=(3000, 200)).astype(np.float32)
for model in (OnlineKMeans("auto", metric="cosine"), IncrementalDBSCAN(0.2, metric="cosine")):
    model.update(X)
    model.judge(X[:10])
    model.predict(X[:10])

records = [
    {"time": 1e9 + 60 * step, "host": f"web{step % 2}", "ms": value, "status": "ok"}
    for step, value in enumerate(random.random(3000).tolist())
]
for options in ({}, {"key": "host"}, {"key": "host", "time": "time", "every": "10m"}):
    Engine(Detector(), incidents=os.devnull, **options).run(records)
detector = Detector()
for record in records[:2]:
    detector.update_one([record["ms"]])
