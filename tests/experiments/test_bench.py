from pathlib import Path

import pandas as pd
import pytest

from tsad_jax import Detector, synthetic

BENCH = ("bench", "data", "--method", "vace", "--out", "out")


@pytest.fixture
def fits(tsad, monkeypatch):
    """Lays out a folder of data, and records the training rows of each fit."""
    Path("data").mkdir()
    frame = synthetic.demo_plant().drop(columns="time").rename(columns={"label": "Label"})
    frame.to_csv("data/1_good_tr_2000_1st_2500.csv.gz", index=False)
    frame.assign(Label=0).to_csv("data/2_calm_tr_2000_1st_0.csv", index=False)
    frame.to_csv("data/3_short_tr_10_1st_2500.csv", index=False)
    shapes, fit = [], Detector.fit
    monkeypatch.setattr(Detector, "fit", lambda self, x: shapes.append(x.shape) or fit(self, x))
    return shapes


def test_failed_and_undefined_jobs_are_rows_but_not_in_the_mean(tsad, fits):
    result = tsad(*BENCH, "--seeds", 2)
    table = pd.read_csv("out/results.csv")
    assert table["status"].tolist() == ["ok", "ok", "undefined", "undefined", "failed", "failed"]
    assert table["VUS-PR"].notna().sum() == 2 and "10 were given" in table["reason"][4]
    assert result.status == 0 and f"{table['VUS-PR'].mean():.3f}" in result.out
    assert fits[0] == (2000, 5)  # neither labels nor test rows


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
    last = Path("out/results.csv").read_bytes()
    assert tsad(*one, "--set", "learning_rate=1000").status == 2
    assert len(fits) == 4 and Path("out/results.csv").read_bytes() == last
    path = "data/1_good_tr_2000_1st_2500.csv.gz"
    pd.read_csv(path)[:-1].to_csv(path, index=False)
    tsad(*one)
    assert len(fits) == 5


def test_the_smd_layout_gives_root_cause_measures(tsad):
    frame = synthetic.demo_plant()
    parts = {"train": frame.iloc[:2000, 1:6], "test": frame.iloc[2000:, 1:6]}
    for name, part in (parts | {"test_label": frame["label"][2000:]}).items():
        Path("data", name).mkdir(parents=True)
        part.to_csv(f"data/{name}/pump.txt.xz", index=False, header=False)
    Path("data/interpretation_label").mkdir()
    causes = Path("data/interpretation_label/pump.txt")
    causes.write_text("498-619:1\r\n1300-1450:5\r\n\r\n")
    assert "z-score HitRate@100" in tsad(*BENCH).out
    (row,) = pd.read_csv("out/results.csv").to_dict("records")
    assert (row["file"], row["protocol"], row["HitRate@100"]) == ("pump.txt", "test-only", 1)
    assert row["random HitRate@100"] == 0.2

    causes.write_text("498-619:6\n")
    assert "outside the data" in tsad(*BENCH).err
