from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax._src import config as jax_config
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tsad_jax.baselines import pca
from tsad_jax.runtime import program_cache
from tsad_jax.runtime.programs import Program, program

ONES = np.ones((2, 2), np.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. `run` starts as a command does, and says what it did not have to do."""
    before, events = jax.config.values, []

    def product(first, x, segments, config):
        events.append("traced")
        return abs(x @ first)

    def note(event, **_):
        events.append(event.rpartition("/")[2])

    def run():
        events.clear(), reset_cache(), program_cache.reuse_compiled_code()
        made = Program(product, ONES, ONES.shape, config=pca.Config())
        np.testing.assert_array_equal(made(ONES, ONES, np.zeros(2, np.int32)), 2 * ONES)
        spared = ["tracing"] * ("traced" not in events) + ["compiling"] * ("cache_hits" in events)
        return SimpleNamespace(spared=spared, text=made.ready().as_text(), program=made)

    def set_as_a_user(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"JAX_{name.upper()}", str(value))
            jax.config.update(f"jax_{name}", value)

    monkeypatch.setattr(program_cache, "_folder", None)
    set_as_a_user(compilation_cache_dir=str(tmp_path), persistent_cache_min_compile_time_secs=0)
    jax.monitoring.register_event_listener(note)
    yield SimpleNamespace(run=run, set=set_as_a_user, entries=lambda: list(tmp_path.glob("*/*")))
    jax.monitoring.unregister_event_listener(note)
    for name in [name for name, x in jax.config.values.items() if x != before[name]]:
        jax.config.update(name, before[name])
    reset_cache()


def test_a_warm_cache_follows_the_precision(cache):
    assert [cache.run().spared for _ in range(2)] == [[], ["tracing", "compiling"]]
    cache.set(default_matmul_precision="highest")
    assert "highest" in cache.run().text
    cache.set(default_matmul_precision=None)
    assert "highest" not in (again := cache.run()).text and len(again.spared) == 2


def test_a_program_from_the_cache_can_be_unloaded(cache):
    cache.run()
    (warm := cache.run().program)._unload()
    assert not warm.is_loaded and (warm(ONES, ONES, np.zeros(2, np.int32)) == 2).all()


def test_every_setting_that_jit_keys_on_is_in_our_key():
    keyed = set(jax_config.trace_context_names()) & jax.config.values.keys()
    key = program_cache.tracing_settings()
    assert len(keyed) > 30 and not [name for name in keyed if repr(name) not in key]


def test_programs_in_memory_follow_the_settings_too():
    def draw(key, x, segments, config):
        return jax.random.bits(key, (4,))

    def drawn():
        key = np.zeros(2, np.uint32)
        return program(draw, key, (2, 2), config=pca.Config())(key, ONES, np.zeros(2, np.int32))

    with jax.threefry_partitionable(False):
        other = drawn()
    assert (drawn() != other).all()


@pytest.mark.filterwarnings("error")
def test_torn_entries_of_both_kinds_heal_without_a_word(cache):
    cache.run()
    assert len(cache.entries()) == 2
    for path in cache.entries():
        path.write_bytes(path.read_bytes()[:200])
    assert [cache.run().spared for _ in range(2)] == [[], ["tracing", "compiling"]]


def test_a_cache_that_is_turned_off_is_neither_written_nor_read(cache, tmp_path):
    cache.set(enable_compilation_cache=False)
    assert not cache.run().spared and not list(tmp_path.iterdir())
    cache.set(enable_compilation_cache=True)
    cache.run()
    cache.set(enable_compilation_cache=False)
    assert not cache.run().spared


def test_the_size_is_limited_by_default_and_by_jaxs_setting(cache):
    cache.run()
    assert jax.config.values["jax_compilation_cache_max_size"] == 2**30
    sizes = [path.stat().st_size for path in cache.entries()]
    cache.set(compilation_cache_max_size=sum(sizes) - 1)
    program_cache.reuse_compiled_code()
    assert len(cache.entries()) == 1
