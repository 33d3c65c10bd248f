import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from tsad_jax import Detector, synthetic
from tsad_jax.model import FittedModel

DETECT = ("detect", "plant.csv", "--train-rows", 2000, "--out", "out")


@pytest.fixture
def plant(tsad):
    frame = synthetic.demo_plant()
    frame.to_csv("plant.csv", index=False)
    return frame


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_demo_finds_its_three_faults(tsad):
    assert tsad("demo").status == 0
    events, times = pd.read_csv("tsad-demo/events.csv"), synthetic.demo_plant()["time"]
    assert [names.split(";")[0] for names in events["channels"]] == [
        "flow",
        "vibration",
        "pressure",
    ]
    for event, (_, start, stop, *_) in zip(
        events.itertuples(), synthetic.DEMO_FAULTS.values(), strict=True
    ):
        assert event.start <= str(times[(start + stop) // 2]) <= event.end
    assert "Plotly.newPlot" in Path("tsad-demo/report.html").read_text(encoding="utf-8")


def test_detect_equals_fit_then_score_equals_the_detector(tsad, plant):
    plant[:2000].to_csv("normal.csv.gz", index=False)
    assert tsad(*DETECT, "--no-report").status == 0
    assert tsad("fit", "normal.csv.gz", "--out", "model").status == 0
    assert tsad("score", "model", "plant.csv", "--out", "again", "--no-report").status == 0
    assert Path("out/scores.csv").read_bytes() == Path("again/scores.csv").read_bytes()
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".tsad-results.json",
        "events.csv",
        "model",
        "scores.csv",
    ]

    scores, detector = pd.read_csv("out/scores.csv"), Detector().fit(plant[:2000])
    assert list(scores) == ["time", "score", "alarm", "threshold"]
    np.testing.assert_allclose(scores["score"], detector.decision_function(plant), rtol=1e-6)
    np.testing.assert_array_equal(scores["alarm"], detector.predict(plant))

    printed = tsad("evaluate", "out/scores.csv", "--labels", "plant.csv").out.split()
    assert float(printed[printed.index("VUS-PR") + 1]) > 0.8 and "PA-F1@best" in printed


def test_a_headerless_file_takes_its_split_from_its_name(tsad, plant):
    plant.iloc[:, 1:6].to_csv("x_tr_2000_y.csv.xz", index=False, header=False)
    assert tsad("detect", "x_tr_2000_y.csv.xz", "--out", "out", "--no-report").status == 0
    assert pd.read_csv("out/scores.csv")["row"].tolist() == list(range(5000))
    assert pd.read_csv("out/events.csv", dtype=str)["channels"][1] == "5"


def test_names_stay_text(tsad, plant):
    names = {"flow": "=SUM(A1)", "vibration": "</script><img src=x>"}
    plant.rename(columns=names).to_csv("plant.csv", index=False)
    assert tsad(*DETECT).status == 0
    assert pd.read_csv("out/events.csv")["channels"][0].startswith("'=SUM(A1)")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect plant.csv --train plant.csv --train-rows 500 --out out", "not both"),
        ("detect plant.csv --train-rows 20 --out out", "but 20 were given"),
        ("detect plant.csv --train-rows 9000 --out out", "only 5000"),
        ("detect nothing.csv --train-rows 500 --out out", "no file nothing.csv"),
        ("detect plant.csv --train-rows 500 --set stepz=1 --out out", "Unknown setting 'stepz'"),
        ("detect plant.csv --train-rows 500 --set steps --out out", "KEY=VALUE"),
        ("detect plant.csv --train-rows 500 --out plant.csv/out", "Cannot write"),
        ("detect out/scores.csv --train-rows 500 --out out", "would overwrite"),
        ("fit plant.csv --train-rows 2000 --set learning_rate=1000 --out out/model", "diverged"),
        ("score out/model narrow.csv --out out", "5 channels, but the data has 3"),
        ("score out plant.csv --out out", "not a model"),
        ("evaluate out/scores.csv --labels narrow.csv", "no label column"),
        ("bench . --out out", "holds neither"),
    ],
)
def test_a_mistake_gets_one_message_and_damages_nothing(tsad, plant, arguments, message):
    plant.iloc[:, 1:4].to_csv("narrow.csv", index=False, header=False)
    assert tsad(*DETECT, "--no-report").status == 0
    before = contents(".")
    result = tsad(*arguments.split())
    assert result.status == 2 and result.err.count("Error:") == 1 and message in result.err
    assert contents(".") == before


def test_a_failure_while_writing_keeps_the_old_results(tsad, plant, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    assert tsad(*DETECT).status == 0
    before = contents("out")
    monkeypatch.setattr(FittedModel, "save", full_disk)
    assert tsad(*DETECT, "--seed", 1).status == 2
    assert contents("out") == before


def test_a_fresh_process_gives_identical_scores(tsad, plant):
    tsad(*DETECT, "--no-report")
    arguments = [*map(str, DETECT[:-1]), "fresh", "--no-report"]
    subprocess.run([sys.executable, "-m", "tsad_jax", *arguments], check=True)
    assert Path("out/scores.csv").read_bytes() == Path("fresh/scores.csv").read_bytes()


def test_a_real_file(tsad, shared_data):
    (path,) = (shared_data / "tsb_ad_m").glob("169_*")
    assert tsad("detect", path, "--out", "out", "--no-report").status == 0
    printed = tsad("evaluate", "out/scores.csv", "--labels", path).out.split()
    assert float(printed[printed.index("VUS-PR") + 1]) > 0.7


def test_skabs_own_file_gives_named_events(tsad, shared_data):
    tsad("detect", shared_data / "skab/valve1/1.csv", "--train-rows", 400, "--out", "out")
    event = pd.read_csv("out/events.csv").nlargest(1, "severity").iloc[0]
    assert event["start"].startswith("2020-03-09") and event["channels"][0].isalpha()
    assert Path("out/report.html").is_file()


def test_one_model_per_machine_from_a_column_or_a_folder(tsad, plant):
    machines = {"../a": plant, "model": plant.assign(flow=plant["flow"] + 900), "new": plant[:9]}
    pd.concat(machines, names=["unit"]).reset_index("unit").to_csv("all.csv", index=False)
    quick = "--train-rows", 2000, "--method", "pca", "--no-report"
    result = tsad("detect", "all.csv", "--group", "unit", *quick, "--out", "out")
    assert result.status == 2 and "1 of 3 machines" in result.err
    assert set(pd.read_csv("out/events.csv")["machine"]) == {"../a", "model"}
    tsad("score", "out/model", "all.csv", "--out", "again")
    Path("fleet").mkdir()
    plant.to_parquet("fleet/a.parquet")
    assert tsad("detect", "fleet", *quick, "--out", "third").status == 0
    scores = [pd.read_csv(path)["score"] for path in Path().rglob("scores.csv")]
    np.testing.assert_allclose(scores, [scores[0]] * 5, atol=1e-3)


def test_several_training_files_and_an_export_near_1e9(tsad, plant):
    plant["flow"] += 1e9
    plant[:1000].to_csv("one.csv", index=False)
    plant[1000:2000].iloc[:, ::-1].to_csv("two.csv", index=False)
    assert tsad("fit", "one.csv", "two.csv", "--method", "pca", "--out", "model").status == 0
    assert "float64" in tsad("export", "model", "--out", "model.jax").out
    with jax.enable_x64():
        model = jax.export.deserialize(bytearray(Path("model.jax").read_bytes()))
        found = model.call(plant.iloc[:, 1:6].to_numpy())["score"]
    np.testing.assert_allclose(found, Detector.load("model").decision_function(plant), atol=1e-4)


def test_oraclead_names_channels_and_draws_its_matrix(tsad, plant):
    assert tsad(*DETECT, "--method", "oraclead").status == 0
    blamed = {names.split(";")[0] for names in pd.read_csv("out/events.csv")["channels"]}
    assert blamed >= {"flow", "pressure"}
    assert "Relations during" in Path("out/report.html").read_text(encoding="utf-8")


def test_grouped_data_is_read_by_the_roles_of_its_training_file(tsad):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    frame["unit"] = np.repeat(["x", "y"], 300)
    frame.to_csv("train.csv", index=False)
    frame.assign(a=np.arange(600)).to_csv("data.csv", index=False)  # like row numbers, by itself
    options = "--group", "unit", "--method", "pca", "--no-report", "--out", "out"
    done = tsad("detect", "data.csv", "--train", "train.csv", *options)
    assert done.status == 0, done.err
    events = pd.read_csv("out/events.csv")
    assert set(events["machine"]) == {"x", "y"} and events["channels"].str.startswith("a").all()


def test_grouped_files_may_have_different_channels(tsad, plant):
    Path("fleet").mkdir()
    plant.assign(unit="pump").to_csv("fleet/pumps.csv", index=False)
    plant.assign(unit="fan").rename(columns={"flow": "rpm"}).to_csv("fleet/fans.csv", index=False)
    options = "--group", "unit", "--method", "pca", "--no-report", "--out", "out"
    assert tsad("detect", "fleet", "--train", "fleet", *options).status == 0
    assert Path("out/fan/scores.csv").is_file() and Path("out/pump/scores.csv").is_file()
