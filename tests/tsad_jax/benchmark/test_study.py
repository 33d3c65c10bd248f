import re
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tsad_jax.benchmark.study import Study
from tsad_jax.benchmark.summary import summarise

STUDY = """
title = "A & B"
seeds = 2
validation = ["9_*"]
[[variant]]
name = "<b>_pca"
method = "pca"
tune = { variance = [0.0, 0.9] }
published = { VUS-PR = 0.5 }
[[variant]]
method = "kda"
grid = { bandwidth_factor = [0.5, 1] }
"""


@pytest.fixture
def study(labelled):
    for name in ("2_A_id_1", "3_A_id_2", "9_A_id_3"):
        labelled[int(name[0]) * 20 :].to_csv(f"data/{name}_tr_1500_1st_1.csv", index=False)
    Path("data/1_good_tr_2000_1st_2500.csv.gz").unlink()
    Path("study.toml").write_text(STUDY)
    return "study", "study.toml", "--data", "data", "--out"


def test_tables_tuning_and_published_figures(tsad, study):
    Path("theirs.csv").write_text("file,Rival\n2_A_id_1_tr_1500_1st_1.csv,0.25\nother.csv,1\n")
    assert tsad(*study, "out", "--published", "theirs.csv").status == 0
    results, tuning = (pd.read_csv(f"out/{name}.csv") for name in ("results", "tuning"))
    assert len(results) == 2 * 3 * 2 and not set(results["file"]) & set(tuning["file"])
    markdown, latex = (Path(f"out/summary.{end}").read_text("utf-8") for end in ("md", "tex"))
    mean = results["VUS-PR"][results["method"] == "pca"].mean()
    assert f"{mean:.3f} ± 0.000 | 0.500" in markdown and "Rival (published) | 1 | 0.250" in markdown
    assert r"A \& B" in latex and r"$<$b$>$\_pca" in latex
    assert "<b>_pca" not in Path("out/summary.html").read_text("utf-8")
    assert pd.read_csv("out/per_file.csv")["Rival (published)"].count() == 1


def test_means_and_paired_intervals():
    values = np.random.default_rng(0).random((2, 6, 3))
    index = pd.MultiIndex.from_product(
        [list("xy"), range(6), range(3)], names=["variant", "file", "seed"]
    )
    results = pd.DataFrame(
        {"m": values.ravel(), "status": "ok", "family": "f"}, index
    ).reset_index()
    row = summarise(results, ["m"]).iloc[1]
    expected = stats.ttest_rel(values[1].mean(1), values[0].mean(1)).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(list(expected))
    assert (row["mean"], row["sd"]) == pytest.approx(
        (values[1].mean(), values[1].mean(0).std(ddof=1))
    )


def test_a_cluster_gives_the_same_table_though_a_worker_is_killed(tsad, study, tmp_path_factory):
    tsad(*study, "local", "--seeds", 8)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(elsewhere := tmp_path_factory.mktemp("workers"))
        cluster = distributed.LocalCluster(n_workers=2, **options)
    victim, killed = cluster.workers[0].process.process, []

    def kill():
        while len(list(Path("far/jobs").glob("*.json"))) < 4 and cluster.workers:
            time.sleep(0.01)
        killed.append(len(list(Path("far/jobs").glob("*.json"))))
        cluster.sync(victim.kill)

    with cluster:
        threading.Thread(target=kill, daemon=True).start()
        assert (
            tsad(*study, "far", "--seeds", 8, "--scheduler", cluster.scheduler_address).status == 0
        )
    assert killed[0] < 50 and not list(elsewhere.iterdir())
    assert Path("far/summary.md").read_bytes() == Path("local/summary.md").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seedz = 1", "Did you mean 'seeds'"),
        ("seeds = 'two'", "whole number"),
        ("[grid]\nsteps = 3", "list of values"),
        ("[settings]\nstepz = 3", "Unknown setting"),
        ("metrics = ['VUS']", "Unknown metric"),
        (
            "tune_by = 'NDCG'\n" + STUDY,
            "No trial",
        ),
        ("variant = []", "at least one"),
        ("[[variant]]\ntuned = 1", "Did you mean 'tune'"),
        ("protocol = 'test'", "one of all-rows, test-only"),
        ("title = ", "Invalid value"),
        ("files = ['x*']", "No series"),
        ("[[variant]]\ntune = { steps = [1, 2] }", "validation series"),
    ],
)
def test_mistakes(tsad, study, text, message):
    Path("study.toml").write_text(text)
    result = tsad(*study, "out")
    assert result.status == 2 and re.search(f"Error: .*{message}", result.err)


def test_the_shipped_studies_are_valid():
    paths = list((Path(__file__).parents[3] / "experiments" / "studies").glob("*.toml"))
    assert paths and all(len(Study.read(path).entries) > 1 for path in paths)
