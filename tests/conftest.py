import gc
import os
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import settings

from tsad_jax import synthetic
from tsad_jax.cli.main import main
from tsad_jax.runtime.executables import make_room_for_jit
from tsad_jax.runtime.program_cache import reuse_compiled_code

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Compiling takes most of the suite's time. `as_a_user` runs fully optimised code.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_use_new_xtile_lowering=false"
)
gc.set_threshold(100_000)  # tracing makes many objects, and little garbage


def set_for_jax(**values):
    """Set these here and in fresh processes, which can then share what is traced."""
    for name, value in values.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


set_for_jax(jax_numpy_rank_promotion="raise", jax_traceback_in_locations_limit=0)


# Each worker takes a whole file at a time. With the long ones first, the workers end together.
LONGEST = ["test_contract", "test_manual", "test_user_cases", "test_variants", "test_commands"]
LONGEST += ["test_released", "test_time", "test_training", "test_fitting", "test_behaviour"]
LONGEST += ["test_alarms"]


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist starts with the files that have most tests


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_sessionfinish():
    gc.freeze()  # or collecting JAX's objects holds up the exit


@pytest.fixture(autouse=True)
def room_for_programs():
    """Compiled programs that JAX keeps would use up the memory mappings that Linux allows."""
    make_room_for_jit()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """All tests and workers share programs as commands do, and none shares them with the user."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache"
    set_for_jax(jax_compilation_cache_dir=str(folder))
    reuse_compiled_code()
    return folder


@pytest.fixture(scope="session")
def as_a_user(compilation_cache):
    """Runs a command in a fresh process, with a time limit and none of this suite's settings."""
    plain = {name: x for name, x in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    plain["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{plain['PATH']}"
    plain["XDG_CACHE_HOME"] = str(compilation_cache)

    def run(*command, folder=None, seconds=300, **variables):
        options = {"cwd": folder, "env": plain | variables, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, timeout=seconds, **options).stdout

    return run


@pytest.fixture(scope="session")
def golden():
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("TSAD_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("needs the public data sets; TSAD_TEST_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def normal():
    """Draws a float32 array from the standard normal distribution."""

    def draw(seed, *shape):
        return np.random.default_rng(seed).normal(size=shape).astype(np.float32)

    return draw


@pytest.fixture(scope="session")
def waves():
    """Makes normal data: noisy waves of one period, each channel in its own phase."""

    def make(rows, channels=3, seed=0):
        angles = 2 * np.pi * np.arange(rows)[:, None] / 40 + np.arange(channels)
        noise = np.random.default_rng(seed).normal(size=(rows, channels))
        return (np.sin(angles) + 0.1 * noise).astype(np.float32)

    return make


@pytest.fixture
def tsad(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tsad", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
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
