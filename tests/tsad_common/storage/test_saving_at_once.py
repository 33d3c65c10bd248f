"""Many savers and loaders at one folder, and savers that die."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orbax.checkpoint as ocp
import pytest

from tsad_common import Checkpoints, InputError, checkpoint, load, save
from tsad_common.storage import locks, orbax_arrays

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

DISTRIBUTED = """
import os, signal, sys
import jax, numpy as np
from jax.experimental.multihost_utils import sync_global_devices
from tsad_common import Checkpoints, checkpoint, load, save

me, address = int(sys.argv[1]), sys.argv[2]
jax.distributed.initialize(address, 2, me, coordinator_bind_address=address)
mine = {"a": np.full(9, me), "b": np.full(3, me)}
save(f"only-{me}", mine)
if me:  # the other process takes no part in these
    kept = Checkpoints("kept", seconds=0)
    kept.resume(start := jax.tree.map(np.zeros_like, mine), "", ())
    kept.keep(mine)
    assert kept.resume(start, "", ())["a"][0] == 1
sync_global_devices("ready")
for _ in range(8):
    save("both", mine)
    found = load("both")
    assert found["a"][0] == found["b"][0]
jax.distributed.shutdown()
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
save("both", {"never": np.ones(1)})
"""


def state(number):
    return {"a": np.full(50, number), "b": {"c": np.full(3, number)}}


def whole(folder):
    found = load(folder)
    np.testing.assert_equal(found, state(number := found["a"][0]))
    return number


def names(folder):
    return sorted(path.name[:7] for path in folder.iterdir())


def test_threads_that_save_and_load_always_find_one_whole_model(tmp_path, caplog):
    save(tmp_path, state(0))
    with ThreadPoolExecutor(4) as pool:
        saves = [pool.submit(save, tmp_path, state(number)) for number in range(1, 21)]
        seen = {whole(tmp_path)}
        while not all(each.done() for each in saves):
            seen.add(whole(tmp_path))
    assert [each.result() for each in saves] == [None] * 20 and whole(tmp_path) > 0
    assert len(seen) > 1 and names(tmp_path) == ["arrays-", "tsad-mo"] and not caplog.records


def test_a_load_whose_arrays_a_save_takes_away_reads_the_new_model(tmp_path, monkeypatch):
    def overtaken(folder):
        monkeypatch.undo()
        save(tmp_path, state(2))
        return orbax_arrays.read_arrays(folder)

    save(tmp_path, state(1))
    monkeypatch.setattr(orbax_arrays, "read_arrays", overtaken)
    assert whole(tmp_path) == 2


def test_a_load_writes_nothing_and_waits_for_no_saver(tmp_path):
    save(tmp_path, state(1))
    with locks.locked(tmp_path / ".tsad-model.lock"):
        before = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
        assert whole(tmp_path) == 1
        assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_distributed_processes_save_together_or_alone_and_then_die_while_saving(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        script = sys.executable, "-c", DISTRIBUTED
        runs = [subprocess.Popen([*script, me, address], cwd=tmp_path) for me in "01"]
        for run in runs:
            stack.callback(run.kill)
        assert [run.wait(120) for run in runs] == [-signal.SIGKILL] * 2
    assert [load(tmp_path / f"only-{me}")["a"][0] for me in (0, 1)] == [0, 1]
    both = tmp_path / "both"
    assert set(load(both)) == {"a", "b"}
    assert names(both) == [".tsad-m", ".tsad-m", "arrays-", "arrays-", "tsad-mo"]
    save(both, state(3))
    assert whole(both) == 3 and names(both) == ["arrays-", "tsad-mo"]


def test_two_copies_of_a_fit_keep_and_discard_one_checkpoint(tmp_path):
    together = threading.Barrier(2, timeout=60)

    def fit(number):
        kept = Checkpoints(tmp_path / "kept", seconds=0)
        for _ in range(6):
            found = kept.resume(state(0), "", ())
            np.testing.assert_equal(found, state(found["a"][0]))
            together.wait()
            kept.keep(state(number))
            kept.discard()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, [1, 2]))
    assert not list(tmp_path.rglob("arrays-*"))


def test_a_users_files_among_models_and_checkpoints_stay(tmp_path):
    kept = Checkpoints(tmp_path, seconds=0)
    kept.resume(state(0), "", ())
    kept.keep(state(1))
    (arrays,) = tmp_path.glob("*/arrays-*")
    (copy := arrays.with_suffix(".backup")).mkdir()
    kept.keep(state(2))
    kept.discard()
    assert list(arrays.parent.iterdir()) == [copy]


@pytest.mark.parametrize("text", ["my notes", '{"format_version": 1}', "7"])
def test_a_users_file_of_the_manifests_name_is_refused(tmp_path, text):
    (tmp_path / checkpoint.MANIFEST).write_text(text)
    with pytest.raises(InputError, match="will not be replaced"):
        save(tmp_path, state(1))
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_damaged_model_can_be_saved_again_and_orbax_opens_it(tmp_path):
    save(tmp_path, state(1))
    (tmp_path / checkpoint.MANIFEST).write_text('{"format_')
    save(tmp_path, state(2))
    (arrays,) = tmp_path.glob("arrays-*")
    assert whole(tmp_path) == ocp.PyTreeCheckpointer().restore(arrays)["arrays"]["0"][0] == 2


def test_a_move_that_is_undone_yields_to_a_later_save(tmp_path):
    save(tmp_path / "new", state(1))
    with pytest.raises(KeyError), checkpoint.moved(tmp_path / "new", tmp_path / "model"):
        save(tmp_path / "model", state(2))
        raise KeyError
    assert whole(tmp_path / "model") == 2
