"""Results change as a whole, whatever fails, and the failure is one message."""

import contextlib
import errno
import gc
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tsad_common import Checkpoints, files
from tsad_jax import Detector
from tsad_jax.outputs.changes import Change
from tsad_jax.outputs.records import is_ours
from tsad_jax.outputs.single_files import require_state
from tsad_jax.result_files import write_text

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

QUICK = "--method pca --train-rows 500"
DETECT = f"detect plant.csv {QUICK} --out out"
FLEET = f"detect fleet {QUICK} --no-report --out out"
BENCH = "bench data --method pca --seeds 1 --out out"
STUDY = "study study.toml --data data --out out"


@contextlib.contextmanager
def held_open(name, times=-1):
    """As on Windows, the file can be neither renamed nor replaced."""
    replace = os.replace

    def guarded(source, target):
        nonlocal times
        if times and Path(name).resolve() in (Path(source).resolve(), Path(target).resolve()):
            times -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", guarded)
        yield


@contextlib.contextmanager
def no_file_above(size):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        gc.collect(0)  # writes that were left behind would complain now


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (DETECT, ["scores.csv", "events.csv", "report.html", "model/tsad-model.json"]),
        (FLEET, ["events.csv", "c/scores.csv", "model/c/tsad-model.json"]),
    ],
)
def test_if_one_file_cannot_be_replaced_nothing_changes(tsad, plant, contents, command, names):
    assert tsad(*command.split()).status == 0
    before = contents()
    for name in names:
        with held_open(f"out/{name}"):
            done = tsad(*command.split(), "--sigmas", 9, "--no-report")
        assert done.status == 2 and "Close any program" in done.err and "Wrote" not in done.out
        assert f"Cannot write {Path('out', name.removesuffix('/tsad-model.json'))}:" in done.err
        assert contents() == before


def test_a_studys_results_and_summaries_change_together(tsad, plant, contents):
    assert tsad(*STUDY.split()).status == 0
    before = {path: content for path, content in contents().items() if "jobs" not in path.parts}
    with held_open("out/per_file.csv"):
        assert tsad(*STUDY.split(), "--seeds", 2).status == 2
    assert contents().items() >= before.items()


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    with held_open(tmp_path / "x", times=2):
        files.write_whole(tmp_path / "x", "new")
    assert (tmp_path / "x").read_text() == "new"


def test_machines_that_fail_or_leave_lose_their_results_and_keep_their_models(
    tsad, plant, contents
):
    assert tsad(*FLEET.split()).status == 0
    shutil.copytree("out/c", "out/c as it was")
    Path("out/c/events.csv").write_text("my notes")
    before = contents()
    assert tsad(*FLEET.split(), "--train-rows", 9000).status == 2 and contents() == before

    plant[:9].to_csv("fleet/b.csv", index=False)
    Path("fleet/c.csv").unlink()
    done = tsad(*FLEET.split())
    assert done.status == 2 and "Removed the earlier results of b, c." in done.err
    assert {path.parent.name for path in Path("out").glob("*/scores.csv")} == {"a", "c as it was"}
    assert set(pd.read_csv("out/events.csv")["machine"]) == {"a"} and not Path("out/b").exists()
    assert Path("out/c/events.csv").read_text() == "my notes"
    assert len({Detector.load(f"out/model/{name}").threshold_ for name in "abc"}) == 1


def test_one_series_and_several_machines_leave_nothing_of_each_other(tsad, plant):
    Detector("pca").fit(plant[:500]).save("model")
    for data, expected in (("plant.csv", ["out"]), ("fleet", list("abc")), ("plant.csv", ["out"])):
        assert tsad("score", "model", data, "--no-report", "--out", "out").status == 0
        assert sorted(path.parent.name for path in Path("out").rglob("scores.csv")) == expected


def test_what_a_killed_run_left_goes_and_a_living_runs_work_stays(tmp_path):
    (dead := files.scratch_beside(tmp_path / "tsad-results")).mkdir()
    (dead / ".tsad-results.lock").touch()
    files.scratch_beside(path := tmp_path / "scores.csv").touch()
    with Change(tmp_path) as slow, Change(tmp_path) as fast:
        slow.write(path, lambda to: write_text("slow", to))
        fast.write(path, lambda to: write_text("fast", to))
        fast.commit()
        slow.commit()
    assert path.read_text() == "slow" and is_ours(path) and len(list(tmp_path.iterdir())) == 2


def test_a_single_file_is_written_through_a_link_and_its_leftovers_go(tmp_path):
    (link := tmp_path / "link").symlink_to(real := tmp_path / "state")
    real.touch()
    files.scratch_beside(real).touch()
    with files.replacing_own(link, require_state) as scratch:
        scratch.write_text("new")
    assert real.read_text() == "new" and link.is_symlink() and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("command", "size", "name"),
    [
        (f"fit plant.csv {QUICK} --out out", 100, "out"),
        (DETECT, 100, "out/model"),
        (FLEET, 20_000, "out/a/scores.csv"),
        (BENCH.replace("--seeds 1", "--seeds 2"), 100, "out/jobs"),
    ],
)
def test_a_full_disk_gives_one_message(tsad, plant, contents, caplog, command, size, name):
    assert tsad(*command.replace("--seeds 2", "--seeds 1").split()).status == 0
    before = contents()
    with no_file_above(size):
        done = tsad(*command.split())
    cause = f"Cannot write {Path(name)}: {os.strerror(errno.EFBIG)}. Free some space"
    assert done.status == 2 and done.err.count("Error") == 1 and cause in done.err
    assert not caplog.records and contents() == before


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, normal, caplog):
    kept, (first, second) = Checkpoints(tmp_path, seconds=0), normal(0, 2, 12, 5000)
    kept.resume(list(0 * first), "", ())
    kept.keep(list(first))
    with no_file_above(5000), pytest.raises(OSError, match="Free some space") as raised:
        kept.keep(list(second))
    assert raised.value.errno == errno.EFBIG and not caplog.records
    np.testing.assert_array_equal(kept.resume(list(0 * first), "", ()), first)
    assert len(list(tmp_path.glob("*/*"))) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp437"])
def test_any_name_prints_on_a_windows_code_page(tsad, plant, monkeypatch, encoding):
    Path("study.toml").write_text('title = "Δ"\nmethod = "pca"\nseeds = 1\n', encoding="utf-8")
    for command in (f"{DETECT}Δ --no-report", f"fit plant.csv {QUICK} --out Δ", f"{STUDY}Δ"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding))
            assert tsad(*command.split()).status == 0
        assert b"\\u0394" in out.buffer.getvalue()
    assert "Δp" in Path("outΔ/events.csv").read_text(encoding="utf-8")
