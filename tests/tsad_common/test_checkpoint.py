import json
import sys

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tsad_common import InputError, checkpoint, load, save
from tsad_common.training import TrainState

STATE = {"weights": {"a": np.arange(600, dtype=np.float32)}, "mask": np.array([True, False])}


@pytest.fixture
def model(tmp_path):
    save(tmp_path / "model", STATE, {"note": 1})
    return tmp_path / "model"


def assert_is_the_state(state):
    np.testing.assert_equal(state, STATE)


def test_saving_again_replaces_the_model_and_nothing_else(model, monkeypatch):
    (model / "notes.txt").write_text("mine")
    monkeypatch.chdir(model.parent)
    save("model", {"new": np.ones(2)})
    assert list(load("model")) == ["new"]
    assert len(list(model.iterdir())) == 3 and (model / "notes.txt").read_text() == "mine"


def test_a_failed_save_leaves_the_old_model(model, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    with pytest.raises(InputError, match="NaN"):
        save(model, {"a": np.array([np.nan])})
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        with pytest.raises(OSError):
            save(model, {"a": np.ones(3)})
    assert_is_the_state(load(model))


def test_damage_to_any_file_is_noticed_or_harmless(model):
    noticed = 0
    for path in [path for path in model.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for broken in (whole[:middle], whole[:middle] + b"\xff" + whole[middle + 1 :]):
            path.write_bytes(broken)
            try:
                assert_is_the_state(load(model))
            except InputError as error:
                assert "damaged" in str(error)
                noticed += 1
        path.write_bytes(whole)
    assert noticed >= 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format 99, newer .* Upgrade"),
        ({"metadata": {"note": 2}}, "damaged"),
        ({"arrays": "../elsewhere"}, "damaged"),
    ],
)
def test_manifest_is_checked(model, change, message):
    manifest = model / checkpoint.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load(model)


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(InputError, match="not a model"):
        load(tmp_path)


def test_lists_runs_and_optax_states_come_back_as_they_were(tmp_path):
    params = {"w": [np.ones(2, np.float32), (np.ones(1, jnp.bfloat16), None)], "empty": {}}
    optimiser = optax.MultiSteps(optax.inject_hyperparams(optax.adamw)(lambda _: 0.1), 2)
    run = TrainState(
        params, {3: np.zeros((0, 2))}, optimiser.init(params), np.int32(7), np.arange(2)
    )
    tree = [run, jax.random.key(5), "text", 1.5]
    save(tmp_path, tree)
    found = load(tmp_path)
    assert jax.tree.structure(found) == jax.tree.structure(tree) and found[1:] == tree[1:]
    for new, old in zip(jax.tree.leaves(found[0]), jax.tree.leaves(run), strict=True):
        assert (new.dtype, new.tolist()) == (old.dtype, old.tolist())


def test_a_users_container_needs_like_and_is_never_imported(tmp_path):
    @flax.struct.dataclass
    class Mine:
        b: list
        a: np.ndarray

    Mine.__name__ = "this"  # a module that prints when it is imported
    save(tmp_path, mine := Mine([np.ones(2)], np.zeros(3)))
    np.testing.assert_equal(load(tmp_path), vars(mine))
    np.testing.assert_equal(vars(load(tmp_path, like=mine)), vars(mine))
    assert "this" not in sys.modules
    with pytest.raises(InputError, match=r"other names or shapes than like\['b'\]\[0\]"):
        load(tmp_path, like=mine.replace(b=[np.ones(3)]))
    with pytest.raises(InputError, match="Only arrays of numbers"):
        save(tmp_path, {"f": len})
