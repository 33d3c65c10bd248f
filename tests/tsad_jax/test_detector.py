import pickle

import chex
import numpy as np
import pandas as pd
import pytest

from tsad_jax import Detector, InputError, auto
from tsad_jax.baselines import kda

NAMES = ["a", "b", "c", "d", "e"]


@pytest.fixture(scope="module")
def frame(waves):
    def make(rows, seed=0):
        return pd.DataFrame(waves(rows, 5, seed).astype(float), columns=NAMES)

    return make


@pytest.fixture(scope="module")
def detector(frame):
    return Detector().fit(frame(2000))


def test_any_length_scores_without_compiling_and_blocks_join_exactly(detector, frame, monkeypatch):
    long = frame(70_000, 1)
    detector.explain(long[:500])  # a fit compiles only `score`; this compiles on first use
    monkeypatch.setattr("tsad_jax.runtime.programs.Program", None)
    scores, after = detector.decision_function(long), detector.config_.context.after
    assert detector.decision_function(long[:96]).shape == (96,)
    for rows in (after + 50, 1003, 33_000):
        part = detector.decision_function(long[:rows])
        assert part.shape == (rows,) and detector.explain(long[:rows]).shape == (rows, 5)
        np.testing.assert_allclose(part[:-after], scores[:rows][:-after], rtol=1e-5)
    whole = auto.score(detector.state_, long.to_numpy() - detector.centre_, detector.config_)
    np.testing.assert_allclose(scores, whole, rtol=1e-3)
    assert np.mean(scores > detector.threshold_) < 0.005


def test_other_seeds_rates_and_lengths_trace_nothing_again(frame, monkeypatch):
    chex.clear_trace_counter()
    for name in ("fit", "score", "explain"):
        monkeypatch.setattr(kda, name, chex.assert_max_traces(getattr(kda, name).__wrapped__, n=1))
    monkeypatch.setattr("tsad_jax.runtime.program_cache._folder", None)
    thresholds = set()
    for seed, rows, factor in ((0, 700, 1.0), (1, 1024, 2.0), (2, 513, 0.5)):
        settings = {"window": 12, "bandwidth_factor": factor}
        detector = Detector("kda", seed=seed, settings=settings).fit(frame(rows))
        detector.explain(frame(3 * rows)), detector.detect(frame(rows, 1))
        thresholds.add(detector.threshold_)
    assert len(thresholds) == 3


def test_an_open_stream_follows_the_threshold_and_keeps_its_model(frame):
    detector, rows = Detector("pca").fit(frame(500)), frame(50, 1)
    stream, expected = detector.stream(), detector.decision_function(rows)
    detector.set_params(merge_gap=7, adapt=False).threshold_ = -1
    assert stream._model.setup.rules.merge_gap == 7
    detector.fit(5 * frame(500, 2))
    np.testing.assert_allclose(np.r_[stream.update(rows), stream.flush()], expected, rtol=1e-5)
    assert stream.events[["start", "end"]].to_numpy().tolist() == [[0, 49]]


def test_a_copy_scores_the_same(frame):
    detector, rows = Detector("pca", min_duration=3).fit(frame(500)), frame(50, 1)
    twin = pickle.loads(pickle.dumps(detector))
    assert twin.get_params() == detector.get_params() and twin.threshold_ == detector.threshold_
    np.testing.assert_array_equal(twin.decision_function(rows), detector.decision_function(rows))


def test_a_clean_series_has_no_events(detector, frame):
    events = detector.detect(frame(400, 3))
    assert events.empty
    assert list(events) == ["start", "end", "peak", "severity", "channels", "kind", "reason"]


def test_alarm_rules_and_labelled_validation_data(frame, tmp_path):
    test = frame(2000, 1).assign(label=0)
    for start, stop, size in ((300, 305, 1.5), (700, 760, 5), (1300, 1360, 2), (1700, 1760, 5)):
        test.loc[start:stop, "a"] += size
        test.loc[start:stop, "label"] = 1
    detector = Detector("pca", sigmas=1000).fit(frame(2000))
    assert len(detector.detect(test)) < 4
    assert len(detector.tune_threshold(test).detect(test)) >= 3
    detector.set_params(min_duration=30, merge_gap=400).save(tmp_path)
    for adapt in (True, False):
        (event,) = Detector.load(tmp_path).set_params(adapt=adapt).detect(test[:1100]).itertuples()
        assert event.end == 760


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda _: Detector("vase"), "Unknown method 'vase'. Did you mean 'vace'"),
        (lambda _: Detector(preset="fast"), "Unknown preset"),
        (lambda _: Detector(seed=-1), "seed"),
        (lambda _: Detector().fit(np.zeros((50, 2))), r"at least \d+ .* 50 were given"),
        (lambda _: Detector().fit(np.zeros((0, 2))), "0 were given"),
        (lambda _: Detector().fit(np.zeros((500, 2, 2))), "shape"),
        (lambda _: Detector().fit(np.zeros((3, 5000))), "5000 channels"),
        (lambda _: Detector().fit("data.csv"), "array or a DataFrame"),
        (lambda _: Detector(sigmas=-1), "sigmas must be a finite number of at least 0"),
        (lambda _: Detector(sigmas=3, false_alarm_rate=0.1), "not both"),
        (lambda _: Detector().predict(np.zeros((500, 5))), "no model yet"),
        (lambda d: d.set_params(min_duration=0), "min_duration must be a whole number"),
        (lambda d: d.embed(np.zeros((500, 5))), "auto has no embed"),
        (lambda d: d.deviation_matrix(np.zeros((500, 5)), 0), "auto has no deviation_matrix"),
        (lambda d: d.predict(np.zeros((500, 3))), "5 channels, but the data has 3"),
        (lambda d: d.predict(np.zeros((23, 5))), "at least 24 .* 23 were given"),
    ],
)
def test_mistakes(detector, use, message):
    with pytest.raises(InputError, match=message):
        use(detector)
