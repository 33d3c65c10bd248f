"""What users stored with a release opens, whole, and gives the results it gave then."""

import importlib
import io
import json
import runpy
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import tsad_common
import vace_jax
from tsad_common.checkpoint import read
from tsad_jax import Detector, auto

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
ABLATIONS = runpy.run_path(Path(__file__).parent / "ablations/make.py")["ABLATIONS"]
STREAMED = 1000
FAULTS = slice(100, 130), slice(650, 1100)  # the second goes on where the stream was saved


def models_in(archive):
    with zipfile.ZipFile(archive) as file:
        return [Path(name).parent.name for name in file.namelist() if name.endswith("stream.state")]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.fixture(scope="module")
def series(stored):
    return pd.read_csv(stored / "series.csv", parse_dates=["time"])[1000:]


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", sorted({name for path in ARCHIVES for name in models_in(path)}))
def test_a_model_and_its_stream_go_on_as_they_were(stored, series, name, tmp_path):
    folder = stored / "models" / name
    detector, expected = Detector.load(folder / "model"), np.load(folder / "expected.npz")
    assert detector.threshold_ == expected["threshold"]
    assert detector.channels_ == ["flow", "pressure", "temperature"]
    assert (detector.seed, detector.min_duration, detector.merge_gap) == (1, 2, 30)
    assert_same(detector.decision_function(series), expected["scores"])
    assert_same(detector.explain(series), expected["blame"])

    assert detector.adapt
    alarms, stream = detector.predict(series).to_numpy(), detector.stream(folder / "stream.state")
    assert_same(np.r_[stream.update(series[STREAMED:]), stream.flush()], expected["streamed"])
    events = stream.events.query("kind in ['anomaly', 'shift']")
    for fault in FAULTS if detector.method != "random" else ():
        if expected["alarms"][fault].any():
            times = series["time"][fault]
            assert alarms[fault].any()
            assert (events["start"].le(times.max()) & events["end"].ge(times.min())).any()

    detector.set_params(adapt=False)
    np.testing.assert_array_equal(detector.predict(series), expected["alarms"])
    stream = detector.stream(folder / "stream.state")
    assert_same(np.r_[stream.update(series[STREAMED:]), stream.flush()], expected["streamed"])
    events = stream.events.drop(columns=["kind", "reason"])
    assert events.astype({"start": str, "end": str, "peak": str}).to_dict("records") == [
        event | {"severity": pytest.approx(event["severity"], rel=1e-4)}
        for event in json.loads((folder / "events.json").read_text())
    ]

    detector.save(tmp_path)
    Detector.load(tmp_path).stream(folder / "stream.state")  # it still knows the old stream
    first, again = read(folder / "model"), read(tmp_path)
    assert again.metadata.items() >= first.metadata.items()
    old, new = (
        np.concatenate([np.ravel(x) for x in jax.tree.leaves(s.as_written)]) for s in (first, again)
    )
    assert len(new) >= len(old) and set(new) == set(old)  # no number was lost or changed


@pytest.mark.parametrize(
    ("name", "method", "settings"), [("vace", vace_jax, {}), ("auto", auto, {"bank": 64})]
)
def test_a_bare_state_scores_as_it_did(stored, series, name, method, settings):
    state, values = tsad_common.load(stored / "states" / name), series.iloc[:, 1:4].to_numpy()
    found = method.score(state, values, method.Config(**settings))
    assert_same(found, np.load(stored / "states" / f"{name}.npy"))


def test_watch_goes_on_from_its_state_without_a_header(stored, series, tsad, monkeypatch):
    rest = series[STREAMED:].to_csv(index=False, header=False)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(rest.encode())))
    shutil.copy(stored / "watch/halfway.state", "state")
    model = stored / "models/cyfa-default/model"
    printed = tsad("watch", model, "--state", "state", "--no-adapt").out
    found, expected = (
        pd.json_normalize([json.loads(line) for line in text.splitlines()])
        for text in (printed, (stored / "watch/expected.jsonl").read_text())
    )
    assert len(found) > 600
    found = found.drop(columns=["event.kind", "event.reason"])
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_a_half_finished_benchmark_keeps_its_jobs_and_runs_the_rest(stored, tsad):
    shutil.copytree(stored / "bench", "out")
    before = {path: path.stat().st_mtime_ns for path in Path("out/jobs").glob("*.json")}
    arguments = "--method", "auto,pca", "--seeds", 2, "--out", "out"
    assert tsad("bench", stored / "data", *arguments).status == 0

    found, expected = pd.read_csv("out/results.csv"), pd.read_csv(stored / "bench-results.csv")
    assert before == {path: path.stat().st_mtime_ns for path in before}
    kept = found["job"].isin([path.stem for path in before])
    assert kept.tolist() == [True] * 4 + [False] * 4 and (found["status"] == "ok").all()
    same = [name for name in expected if not name.endswith("_seconds")]
    pd.testing.assert_frame_equal(found.loc[kept, same], expected.loc[kept, same])
    measures = ["AUC-PR", "AUC-ROC", "VUS-PR", "VUS-ROC", "threshold"]
    pd.testing.assert_frame_equal(found[measures], expected[measures], rtol=1e-3)  # fitted anew


@pytest.mark.parametrize("name", ABLATIONS)
def test_ablations_and_vmapped_seeds_are_migrated(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "ablations/53095ae.zip", tmp_path)
    method, settings = importlib.import_module(name), ABLATIONS[name]
    states, series = tsad_common.load(tmp_path / name), np.load(tmp_path / "series.npy")
    found = jax.vmap(lambda state: method.score(state, series, method.Config(**settings)))(states)
    assert_same(found, np.load(tmp_path / f"{name}.npy"))
