"""No command replaces or deletes a file that it did not write."""

import io
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from tsad_common import InputError
from tsad_jax import Detector, result_files
from tsad_jax.outputs.records import RECORD, earlier_machines, is_ours
from tsad_jax.outputs.single_files import require_export

QUICK = "--method pca --train-rows 500"
DETECT = f"detect plant.csv {QUICK} --out out"
FLEET = f"detect fleet {QUICK} --out out"
BENCH = "bench data --method pca --seeds 1 --out out"
STUDY = "study study.toml --data data --out out"
SUMMARIES = "summary.csv", "summary.md", "summary.tex", "summary.html", "per_file.csv"


def place(name, text="my own\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def released(tsad):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/results/53095ae.zip", "old")
    return Path("old")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((DETECT, name) for name in (*result_files.FILES, "model", "checkpoints")),
        (DETECT, "model/tsad-model.json"),
        (f"{DETECT} --no-report", "report.html"),
        *((FLEET, name) for name in ("events.csv", "c", "c/scores.csv", "model/c")),
        ("score model plant.csv --out out", "events.csv"),
        ("demo --out out", "sensors.csv"),
        (f"fit plant.csv {QUICK} --out out", "tsad-model.json"),
        (f"fit fleet {QUICK} --out out", "c/tsad-model.json"),
        *((BENCH, name) for name in ("results.csv", "jobs")),
        *((STUDY, name) for name in ("results.csv", *SUMMARIES)),
        ("export model --out out/data.csv", "data.csv"),
        ("watch model --state out/data.csv", "data.csv"),
    ],
)
def test_a_users_file_is_refused_before_any_work(plant, refused, command, name):
    place(f"out/{name}")
    refused(command, f"out/{name}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("scores.csv", "time,score,alarm\n1,0.5,0\n"),
        ("events.csv", "start,end,peak,severity,channels\n1,2,1,1.5,flow\n"),
        ("events.csv", "machine,start,end,peak,severity,channels\n"),
    ],
)
def test_our_header_does_not_make_a_file_ours(plant, refused, name, text):
    place(f"out/{name}", text)
    refused(DETECT, f"out/{name}")


def test_edited_results_are_the_users_and_other_files_stay(tsad, plant, refused):
    place("out/sensors.csv")
    assert tsad(*DETECT.split()).status == tsad(*DETECT.split(), "--no-report").status == 0
    assert Path("out/sensors.csv").read_text() == "my own\n"
    assert not Path("out/report.html").exists()
    refused("demo --out out", "out/sensors.csv")
    place("out/events.csv", Path("out/events.csv").read_text().replace("anomaly", "checked"))
    refused(DETECT, "out/events.csv")


def test_a_file_that_appears_during_the_work_is_kept(tsad, plant, monkeypatch):
    monkeypatch.setattr("tsad_jax.report.render", lambda *_: place("out/events.csv") or "")
    assert tsad(*DETECT.split()).status == 2
    assert [path.read_text() for path in Path("out").iterdir()] == ["my own\n"]


def test_results_with_more_columns_and_unjudged_rows_are_ours(tsad, plant):
    assert tsad(*DETECT.split(), "--no-report").status == 0
    Path("out", RECORD).unlink()
    scores, events = pd.read_csv("out/scores.csv"), pd.read_csv("out/events.csv")
    scores.assign(score=scores["score"][5:], threshold=0.5).to_csv("out/scores.csv", index=False)
    events.assign(kind="anomaly", reason="low, then high").to_csv("out/events.csv", index=False)
    assert tsad(*DETECT.split(), "--no-report").status == 0


def test_all_that_the_release_wrote_is_ours(released):
    names = {*result_files.FILES, *SUMMARIES, "sensors.csv", "results.csv"}
    files = [path for path in released.rglob("*") if path.name in names]
    assert len(files) == 28 and [path for path in files if not is_ours(path)] == []
    assert earlier_machines(released / "fleet") == ["a", "b%2F2", "quiet"]
    require_export(released / "model.jax")


def test_the_releases_folders_are_replaced(tsad, plant, released):
    for command, out in ((FLEET, "fleet"), (DETECT, "demo"), (STUDY, "study")):
        assert tsad(*command.split()[:-1], released / out).status == 0
    assert set(pd.read_csv("old/fleet/events.csv")["machine"]) == set("abc")
    assert not Path("old/fleet/quiet").exists() and Detector.load("old/fleet/model/quiet")
    assert len(pd.read_csv("old/demo/scores.csv")) == 1000 and is_ours(Path("old/demo/sensors.csv"))
    assert len(pd.read_csv("old/study/results.csv")) == 1


@pytest.mark.parametrize(
    "name", ["demo/events.csv", "demo/scores.csv", "fleet/events.csv", "study/results.csv"]
)
def test_the_releases_files_are_the_users_once_edited(released, name):
    whole = (path := released / name).read_text("utf-8")
    table = pd.read_csv(io.StringIO(whole), dtype=str)
    edits = [whole.replace("\n", "\r\n"), f"\ufeff{whole}", whole.replace(",", ";")]
    edits.append(table.assign(note="seen").to_csv(index=False, lineterminator="\n"))
    if "events" in name:
        edits.append(table[1:].to_csv(index=False, lineterminator="\n"))
        edits.append(whole.replace(table["start"][0], "2024-01-01 00:00:00"))
    for text in edits:
        path.write_bytes(text.encode())
        assert not is_ours(path), text[:200]


def test_an_export_states_its_versions_and_replaces_only_an_export(tsad, plant, refused):
    detector = Detector("pca").fit(plant[:500])
    detector.save("model")
    Path("model.jax").touch()
    printed = tsad("export", "model", "--out", "model.jax").out
    loaded = jax.export.deserialize(bytearray(Path("model.jax").read_bytes()))
    versions = f"JAX {jax.__version__}, and releases of JAX up to 3 weeks older or 6 months newer"
    assert versions in printed and versions in loaded.fun_name and "trust" in printed
    found = loaded.call(plant.iloc[:, 1:6].to_numpy("float32"))["score"]
    np.testing.assert_allclose(found, detector.decision_function(plant), atol=1e-3)
    require_export(Path("model.jax"))

    with tarfile.open("all.tar", "w") as archive:
        archive.add("model.jax")
    Path("theirs.jax").write_bytes(jax.export.export(jax.jit(lambda x: x))(1.0).serialize())
    for name in ("model/tsad-model.json", "plant.csv", "all.tar", "theirs.jax", "model"):
        refused(f"export model --out {name}", name)


def test_a_detector_is_not_saved_over_a_file(plant):
    with pytest.raises(InputError, match="must be a folder"):
        Detector("pca").fit(plant[:500]).save("plant.csv")


def test_a_stream_replaces_only_a_state(plant):
    stream = Detector("pca").fit(plant[:500]).stream()
    stream.save("state")
    stream.save("state")
    np.savez("mine.npz", notes="my own")
    for name in ("plant.csv", "mine.npz", "fleet"):
        with pytest.raises(InputError, match="not a stream's state"):
            stream.save(name)
    assert pd.read_csv("plant.csv").equals(plant) and np.load("mine.npz")["notes"] == "my own"


def test_another_runs_quiet_folder_is_no_machine_of_the_release(released):
    shutil.copytree(released / "fleet/quiet", released / "fleet/last-week")
    assert earlier_machines(released / "fleet") == ["a", "b%2F2", "quiet"]


def test_the_models_of_one_fit_change_together(tsad, plant, contents, monkeypatch):
    command = "fit", "fleet", "--method", "pca", "--out", "models"
    assert tsad(*command).status == 0
    before, replace = contents(), Path.replace

    def refusing(source, target):
        if Path(target).parts[-3:] == ("models", "b", "tsad-model.json"):
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    assert tsad(*command, "--train-rows", 500).status == 2 and contents() == before
