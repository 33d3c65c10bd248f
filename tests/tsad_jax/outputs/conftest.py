import shutil
from pathlib import Path

import pandas as pd
import pytest

from tsad_jax import synthetic
from tsad_jax.recipe import Recipe


@pytest.fixture
def plant(tsad, monkeypatch):
    """A pump with one fault: alone, as three machines, and as a study. Pages hold no Plotly."""
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "")
    frame = synthetic.demo_plant()[1700:2700].rename(columns={"flow": "Δp"})
    frame.to_csv("plant.csv", index=False)
    Path("fleet").mkdir()
    for name in "abc":
        shutil.copy("plant.csv", f"fleet/{name}.csv")
    Path("data").mkdir()
    frame.drop(columns="time").to_csv("data/1_Δ_id_1_tr_500_1st_800.csv", index=False)
    Path("study.toml").write_text('method = "pca"\nseeds = 1\n')
    return pd.read_csv("plant.csv")


@pytest.fixture
def contents():
    """Gives all that lies in the working folder, hidden files and empty folders too."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refused(tsad, contents, monkeypatch):
    """Checks that a command stops at the file `name` before it fits, and changes nothing."""

    def check(command, name):
        before = contents()
        with monkeypatch.context() as patch:
            patch.setattr(Recipe, "fit", lambda *_, **__: pytest.fail("It began to fit."))
            done = tsad(*command.split())
        assert done.status == 2 and f"Error: {Path(name)} is " in done.err
        assert "Scoring" not in done.err and contents() == before

    return check
