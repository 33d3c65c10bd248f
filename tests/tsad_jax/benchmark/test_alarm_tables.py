import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tsad_common.metrics import alarm_metrics
from tsad_jax import Detector
from tsad_jax.benchmark.summary import OVER_FAMILIES
from tsad_jax.model import FittedModel

STUDY = """
method = "pca"
metrics = ["VUS-PR", "false", "caught"]
files = ["A/*", "B/*"]
[[variant]]
[[variant]]
name = "still"
adapt = false
threshold = 1e30
"""


@pytest.fixture
def families(labelled):
    for name, rows in (("2_A_id_1", 3000), ("3_A_id_2", 4000), ("4_B_id_1", 4500)):
        labelled[:rows].to_csv(f"data/{name}_tr_2000_1st_1.csv", index=False)
    return labelled


def test_bench_measures_real_alarms_by_family_and_tells_of_old_jobs(tsad, families):
    bench = "bench", "data", "--method", "pca", "--out", "out"
    assert OVER_FAMILIES in tsad(*bench).out
    jobs, table = (
        pd.read_csv("out/results.csv"),
        pd.read_csv("out/families.csv", index_col="family"),
    )
    rows = families.drop(columns="Label").to_numpy()
    detector = Detector("pca").fit(rows[:2000])
    expected = alarm_metrics(
        detector.predict(rows[2000:]), families["Label"][2000:], detector.merge_gap
    )
    assert jobs.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    for name in ("VUS-PR", "alarm F1"):
        assert table[name][OVER_FAMILIES] == pytest.approx(
            np.average(jobs[name], weights=[2, 1, 1, 2])
        )

    path = Path(f"out/jobs/{jobs['job'][1]}.json")
    old = {name: x for name, x in json.loads(path.read_text()).items() if name not in expected}
    path.write_text(json.dumps(old))
    assert "1 jobs have no alarm measures" in tsad(*bench).err
    row = pd.read_csv("out/families.csv", index_col="family").loc["A"]
    assert (row["alarm F1"], row["without alarms"]) == pytest.approx((jobs["alarm F1"][2], 1))
    Path("study.toml").write_text(STUDY)
    lines = tsad("study", "study.toml", "--data", "data", "--out", "out").out.splitlines()
    assert next(x for x in lines if x.startswith("| pca")).count("(1 left out)") == 2


def test_a_studys_rules_reach_the_alarms(tsad, families, monkeypatch):
    rules, alarms = [], FittedModel.alarms

    def recorded(model, table):
        rules.append(model.rules.adapt)
        return alarms(model, table)

    monkeypatch.setattr(FittedModel, "alarms", recorded)
    Path("study.toml").write_text(STUDY)
    assert (
        f"| A | B | {OVER_FAMILIES} |"
        in tsad("study", "study.toml", "--data", "data", "--out", "out").out
    )
    caught = pd.read_csv("out/results.csv")["caught"]
    assert rules == [True, False] * 3 and caught[::2].all() and not caught[1::2].any()
    means = pd.read_csv("out/summary.csv", index_col="family")
    means = means.query("metric == 'VUS-PR' and variant == 'pca'")["mean"]
    assert means[OVER_FAMILIES] == pytest.approx((means["A"] + means["B"]) / 2)
