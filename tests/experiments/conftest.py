import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from tsad_jax import cli, synthetic


@pytest.fixture
def tsad(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tsad", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err)

    return run


@pytest.fixture
def labelled(tsad):
    """The demo plant, saved in the folder `data` as a file of TSB-AD."""
    Path("data").mkdir()
    frame = synthetic.demo_plant().drop(columns="time").rename(columns={"label": "Label"})
    frame.to_csv("data/1_good_tr_2000_1st_2500.csv.gz", index=False)
    return frame
