import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tsad_jax import synthetic
from tsad_jax.benchmark.datasets import find_sources
from tsad_jax.recipe import Recipe

BENCH = ("bench", "data", "--method", "pca", "--out", "out")


@pytest.fixture
def fits(labelled, monkeypatch):
    """Records the training rows of each fit."""
    labelled.assign(Label=0).to_csv("data/2_calm_tr_2000_1st_0.csv", index=False)
    labelled.to_csv("data/3_short_tr_10_1st_2500.csv", index=False)
    shapes, fit = [], Recipe.fit

    def recorded(recipe, data, *others):
        shapes.append(data.rows.shape)
        return fit(recipe, data, *others)

    monkeypatch.setattr(Recipe, "fit", recorded)
    return shapes


def test_failed_and_undefined_jobs_are_rows_but_not_in_the_mean(tsad, fits):
    Path("data/4_broken_tr_10_1st_1.csv").write_bytes(b"")
    result = tsad(*BENCH, "--seeds", 2)
    table = pd.read_csv("out/results.csv")
    assert table["status"].tolist() == ["ok"] * 2 + ["undefined"] * 2 + ["failed"] * 4
    assert table["VUS-PR"].notna().sum() == 2 and "10 were given" in table["reason"][4]
    assert result.status == 0 and f"{table['VUS-PR'].mean():.3f}" in result.out
    assert fits[0] == (2000, 5)  # neither labels nor test rows
    assert table["PA-F1@best"][0] >= table["PA-F1@threshold"][0] - 0.05
    record = json.loads(Path(f"out/jobs/{table['job'][0]}.json").read_text())
    assert record.keys() >= {"config", "versions", "device", "data"}
    assert np.load(f"out/jobs/{table['job'][0]}.npy").shape == (5000,)


def test_resuming_repeats_only_what_changed(tsad, fits):
    Path("list.csv").write_text("file_name\n1_good_tr_2000_1st_2500.csv\nabsent.csv\n")
    one = (*BENCH, "--files", "list.csv")
    with pytest.warns(UserWarning, match="absent.csv"):
        tsad(*one)
    first = Path("out/results.csv").read_bytes()
    tsad(*one)
    assert len(fits) == 1 and Path("out/results.csv").read_bytes() == first
    tsad(*one, "--seeds", 2)
    tsad(*one, "--protocol", "test-only")
    tsad(*one, "--set", "variance=0.5")
    assert len(fits) == 4
    path = "data/1_good_tr_2000_1st_2500.csv.gz"
    pd.read_csv(path)[:-1].to_csv(path, index=False)
    tsad(*one)
    assert len(fits) == 5


def test_the_vus_window_does_not_depend_on_the_method(tsad, labelled):
    tsad("bench", "data", "--method", "pca,kda", "--out", "out")
    table = pd.read_csv("out/results.csv")
    assert table["status"].tolist() == ["ok"] * 2 and np.ptp(table["vus_window"]) == 0


def test_a_killed_run_repeats_and_loses_nothing(tsad, labelled):
    arguments = [*BENCH, "--seeds", "150"]
    with subprocess.Popen([sys.executable, "-m", "tsad_jax", *arguments]) as run:
        while len(list(Path("out/jobs").glob("*.json"))) < 3 and run.poll() is None:
            time.sleep(0.01)
        run.send_signal(signal.SIGKILL)
    done = {path: path.stat().st_mtime_ns for path in Path("out/jobs").glob("*.json")}
    assert 3 <= len(done) < 150 and tsad(*arguments).status == 0
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert pd.read_csv("out/results.csv")["status"].tolist() == ["ok"] * 150


def test_the_smd_layout_gives_root_cause_measures(tsad):
    frame = synthetic.demo_plant()
    parts = {"train": frame.iloc[:2000, 1:6], "test": frame.iloc[2000:, 1:6]}
    for name, part in (parts | {"test_label": frame["label"][2000:]}).items():
        Path("data", name).mkdir(parents=True)
        part.to_csv(f"data/{name}/pump.txt.xz", index=False, header=False)
    Path("data/interpretation_label").mkdir()
    causes = Path("data/interpretation_label/pump.txt")
    causes.write_text("498-619:1\r\n1300-1450:5\r\n\r\n")
    assert "z-score HitRate@100" in tsad("bench", "data", "--out", "out").out
    (row,) = pd.read_csv("out/results.csv").to_dict("records")
    assert (row["file"], row["protocol"], row["HitRate@100"]) == ("pump.txt", "test-only", 1)
    assert row["random HitRate@100"] == 0.2

    causes.write_text("498-619:6\n")
    assert "outside the data" in tsad(*BENCH).err


def test_the_layouts_of_skab_psm_and_swat(tmp_path):
    frame = synthetic.demo_plant()[2000:3000]
    label, channels = frame["label"], frame.iloc[:, 1:6]
    for folder in ("valve1", "psm", "swat"):
        (tmp_path / folder).mkdir()
    skab = frame.rename(columns={"time": "datetime", "label": "anomaly"}).assign(changepoint=0.0)
    skab.to_csv(tmp_path / "valve1/0.csv", sep=";", index=False)
    for name, part in (
        ("train", channels[:400]),
        ("test", channels[400:]),
        ("test_label", label[400:]),
    ):
        part.to_csv(tmp_path / f"psm/{name}.csv", index_label="timestamp_(min)")
    swat = channels.add_prefix(" ").assign(
        **{"Normal/Attack": label.map({0: "Normal", 1: "A ttack"})}
    )
    swat.insert(0, " Timestamp", frame["time"].dt.strftime(" %d/%m/%Y %I:%M:%S %p"))
    swat[:400].to_csv(tmp_path / "swat/SWaT_Dataset_Normal_v1.csv", index=False)
    swat[400:].to_excel(tmp_path / "swat/SWaT_Dataset_Attack_v0.xlsx", index=False, startrow=1)
    sources = find_sources([tmp_path])
    assert [source.name for source in sources] == ["psm", "SWaT", "valve1/0.csv"]
    for series in (source.load() for source in sources):
        np.testing.assert_array_equal(series.values, channels)
        assert series.labels.tolist() == label.tolist() and series.train_rows == 400
