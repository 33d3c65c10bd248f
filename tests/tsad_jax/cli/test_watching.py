import io
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tsad_jax import Detector, synthetic


@pytest.fixture(scope="module")
def plant():
    frame = synthetic.demo_plant()
    return Detector().fit(frame[:2000]), frame[2000:3600]


@pytest.fixture
def watch(tsad, plant, monkeypatch):
    plant[0].save("model")

    def run(text, *options):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(text.encode())))
        result = tsad("watch", "model", *options)
        return result, [json.loads(line) for line in result.out.splitlines()]

    return run


def test_bad_lines_are_reported_and_the_rest_match_a_batch(watch, plant):
    detector, frame = plant
    lines = frame.iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",").splitlines()
    lines[300:300] = ["garbled", lines[5].replace(";", ";1x", 1), ""]
    result, records = watch("\r\n".join(lines))
    assert result.status == 0 and "line 301" in result.err and "line 302" in result.err
    rows = [record for record in records if "score" in record]
    np.testing.assert_allclose([r["score"] for r in rows], detector.decision_function(frame), 1e-4)
    assert [r["alarm"] for r in rows] == detector.predict(frame).tolist()
    events, expected = [r["event"] for r in records if "event" in r], detector.detect(frame)
    assert [event["start"] for event in events] == expected["start"].astype(str).tolist()
    assert events[0]["channels"][0] == "flow"


def test_a_saved_state_goes_on_without_a_header(watch, plant):
    detector, frame = plant
    texts = (
        part.iloc[:, 1:6].to_csv(index=False, header=False) for part in (frame[:550], frame[550:])
    )
    rows = [r for text in texts for r in watch(text, "--state", "state")[1] if "score" in r]
    assert [r["row"] for r in rows] == list(range(len(rows))) and len(rows) > 1300
    expected = detector.decision_function(frame)[: len(rows)]
    np.testing.assert_allclose([r["score"] for r in rows], expected, 1e-4)
    assert "5 channels, but the data has 3" in watch("1,2,3\n")[0].err


def test_a_live_row_is_answered_before_the_input_ends(tsad, waves):
    Detector("pca").fit(waves(300)).save("model")
    command = [sys.executable, "-m", "tsad_jax", "watch", "model"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        print("9,-9,9", file=run.stdin, flush=True)
        assert json.loads(run.stdout.readline())["alarm"] == 1
        run.stdin.close()
        assert "event" in json.loads(run.stdout.readline())
