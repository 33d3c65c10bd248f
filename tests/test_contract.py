"""The rules that every registered method keeps, under both presets."""

import functools
import json
import re
import typing
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tsad_common
from tsad_common import FitError, InputError
from tsad_common.backend import only_for
from tsad_common.contract import Status
from tsad_jax.registry import METHODS, make_config, method_module

# Published sizes take minutes; the code paths are the same at these.
SMALL = {
    ("vace", "paper"): {"patch": 32, "loss_offset": 32, "direction_offset": 16, "anchors": 64}
    | {"widths": (16, 32, 16, 8), "steps": 5},
    ("oraclead", "paper"): {"hidden": 8, "batch": 128, "epochs": 6, "learning_rate": 0.005}
    | {"holdout": 0.2, "layers": 1},
    ("oraclead", "default"): {"epochs": 3},
    ("cyfa", "default"): {"steps": 100},
    ("cyfa", "paper"): {"epochs": 30},
    ("gdn", "default"): {"steps": 200, "learning_rate": 0.01},
}
ROWS, LENGTH = 1200, 2500


CASES = [(m, "default") for m in METHODS]
CASES += [(m, "paper") for m in METHODS if make_config(m, "paper", {}) != method_module(m).Config()]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, waves):
    method, config = (
        method_module(request.param[0]),
        make_config(*request.param, SMALL.get(request.param, {})),
    )

    def fit(train, key=None, segments=None, rate=None):
        ids = np.zeros(len(train), np.int32) if segments is None else segments
        hyper = {name: np.float32(rate or getattr(config, name)) for name in config.traced[:1]}
        key = jax.random.key(0) if key is None else key
        return method.fit(key, train, config, segments=ids, hyper=hyper)

    def rows(function, series, segments=None, state=None):
        ids = np.zeros(len(series), np.int32) if segments is None else segments
        # In NumPy, a state needs no program of its own for the device that it was loaded to.
        chosen = jax.device_get(fitted if state is None else state)
        return np.asarray(function(chosen, series, config.frozen(), segments=ids))

    train = waves(ROWS)
    fitted, info = fit(train)
    return SimpleNamespace(
        name=request.param[0],
        preset=request.param[1],
        method=method,
        config=config,
        train=train,
        test=waves(LENGTH, seed=1),
        state=fitted,
        info=info,
        fit=fit,
        score=functools.partial(rows, method.score),
        explain=functools.partial(rows, method.explain),
    )


def assert_close(found, expected, share=1e-4):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def test_one_finite_score_and_blame_per_row(case):
    assert case.info.ok and sorted(case.info.diagnostics) == sorted(case.config.diagnostics)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(case.state))
    scores, blame = case.score(case.test), case.explain(case.test)
    if case.config != case.config.frozen():
        scores = case.method.score(case.state, case.test, case.config)
    assert scores.shape == (LENGTH,) and np.isfinite(scores).all()
    assert blame.shape == case.test.shape and np.isfinite(blame).all() and (blame >= 0).all()


def test_the_states_type_names_all_that_it_holds(case):
    def check(value, kind):
        if kind is typing.Any:
            return
        if typing.is_typeddict(kind):
            fields = typing.get_type_hints(kind)
            assert kind.__required_keys__ <= value.keys() <= fields.keys()
        elif typing.get_origin(kind) is dict:
            fields = dict.fromkeys(value, typing.get_args(kind)[1])
        else:
            assert kind is jax.Array and isinstance(value, jax.Array)
            return
        for name, inner in value.items():
            check(inner, fields[name])

    check(case.state, case.method.State)


def test_skipped_rows_change_no_other_score(case):
    if case.config.takes_skip:
        found = case.method.score(case.state, case.test[:200], case.config, skip=150)
        assert_close(found[150:], case.score(case.test)[150:200])
        assert not found[:150].any()
    else:
        with pytest.raises(TypeError, match="skip"):
            case.method.score(case.state, case.test, case.config, skip=150)


def test_config_is_frozen_hashable_and_rebuilt_from_its_stored_form(case):
    rebuilt = case.method.Config().replace(**json.loads(json.dumps(case.config.settings())))
    assert rebuilt == case.config and hash(rebuilt) == hash(case.config)
    with pytest.raises(AttributeError):
        case.config.learning_rate = 1.0


def test_a_planted_fault_is_found_and_blamed(case):
    if case.name == "random":
        pytest.skip("it knows nothing")
    faulty = case.test.copy()
    faulty[1500:1560, 1] += 3 * np.random.default_rng(2).normal(size=60).astype(np.float32)
    scores, threshold = case.score(faulty), case.state["threshold"]
    assert 1470 < scores.argmax() < 1590 and scores.max() > threshold
    blame = case.explain(faulty)
    if getattr(case.config, "blame", None) == "deviation":
        # With so small a network, OracleAD's row sums name the right channel only by chance.
        blame = case.method.explain(case.state, faulty, case.config.replace(blame="error"))
    assert blame[1500:1560].mean(axis=0).argmax() == 1
    assert np.mean(case.score(case.test) > threshold) < 0.02


def test_threshold_comes_from_rows_the_model_has_not_seen(case):
    held_out = np.asarray(case.info.held_out_scores)[np.asarray(case.info.held_out_mask)]
    assert case.state["threshold"] > np.quantile(held_out, 0.95)
    assert len(held_out) >= ROWS / 10
    ids = np.where(np.arange(LENGTH) < ROWS, 0, -1).astype(np.int32)
    seen = case.score(np.resize(case.train, case.test.shape), ids)[:ROWS]
    same = np.allclose(case.info.held_out_scores, seen, rtol=1e-3)
    assert same == (case.name == "random")


def test_a_score_depends_only_on_the_stated_context(case):
    before, after = case.config.context
    for row in (700, 2047):  # the second is where two chunks meet
        changed = case.test.copy()
        changed[: row - before] = changed[row + after + 1 :] = 1e6
        for function in (case.score, case.explain):
            np.testing.assert_array_equal(function(changed)[row], function(case.test)[row])


def test_runs_are_scored_as_if_alone_and_padding_is_ignored(case):
    segments = np.repeat(np.array([-1, 4, 7, 4, -1], np.int32), [3, 900, 5, 1200, 392])
    series = np.where(segments[:, None] < 0, np.float32(np.nan), case.test)
    for function in (case.score, case.explain):
        together = function(series, segments)
        assert np.isfinite(together).all() and not together[segments < 0].any()
        for start, stop in ((3, 903), (908, 2108)):
            alone = np.where(np.arange(LENGTH) < stop - start, 0, -1).astype(np.int32)
            expected = function(np.roll(case.test, -start, axis=0), alone)[: stop - start]
            assert_close(together[start:stop], expected)


def test_the_shortest_series_is_scored_and_a_shorter_one_refused(case):
    rows = case.config.min_rows
    scores = case.score(case.test[:rows])
    assert np.isfinite(scores).all() and scores.any()
    with pytest.raises(InputError, match=f"at least {rows} .* {rows - 1} were given"):
        case.score(case.test[: rows - 1])
    with pytest.raises(InputError, match="Training needs at least"):
        case.fit(case.train[:5])
    with pytest.raises(InputError, match="3 channels, but the data has 2"):
        case.score(case.test[:, :2])


def test_training_ignores_padding(case):
    segments = np.repeat(np.array([0, 1, -1], np.int32), [590, 590, 20])
    states = [
        case.fit(np.where(segments[:, None] < 0, np.float32(fill), case.train), segments=segments)
        for fill in (np.nan, 1e9)
    ]
    assert states[0][1].ok
    jax.tree.map(np.testing.assert_array_equal, states[0][0], states[1][0])


def test_vmapped_seeds_agree_with_a_loop(case):
    # Over many steps, Adam and ReLU's kinks let rounding differences grow.
    config, tolerance = case.config, 1e-2 if case.name == "cyfa" else 1e-3
    fit, keys = functools.partial(case.fit, case.train), jax.vmap(jax.random.key)(np.arange(2))
    lowered = jax.jit(jax.vmap(fit)).lower(keys)
    # A batch of matrices could hang LAPACK.
    assert not re.search(r"@lapack_.*: \(tensor<\d+x\d+x\d+x", lowered.as_text())
    if case.preset == "paper" and case.name in ("cyfa", "knn"):
        return  # these have no kernel that their defaults lack
    states, infos = lowered.compile()(keys)
    assert infos.ok.all()
    score = jax.vmap(lambda state: case.method.score(state, case.test, config.frozen()))
    assert jax.eval_shape(score, states).shape == (2, LENGTH)
    states = jax.device_get(states)
    scores = [
        case.score(case.test, state=jax.tree.map(lambda x, i=i: x[i], states)) for i in (0, 1)
    ]
    looped = [case.score(case.test), case.score(case.test, state=fit(keys[1])[0])]
    assert_close(np.stack(scores), np.stack(looped), tolerance)
    assert np.allclose(*looped) == (case.name in ("kda", "knn", "pca"))


def test_a_reloaded_state_scores_the_same(case, tmp_path):
    tsad_common.save(tmp_path / "model", case.state)
    reloaded = tsad_common.load(tmp_path / "model")
    np.testing.assert_array_equal(case.score(case.test, state=reloaded), case.score(case.test))


@pytest.mark.parametrize("constant", [[0], [0, 1, 2]])
def test_constant_channels_give_finite_scores(case, constant):
    train = case.train.copy()
    train[:, constant] = 5.0
    state, info = case.fit(train)
    assert info.ok and np.isfinite(case.score(case.test, state=state)).all()


def test_huge_values_give_finite_scores(case):
    series = case.test.copy()
    series[100, 0], series[900:1100, 1] = 1e30, -1e30
    assert np.isfinite(case.score(series)).all() and np.isfinite(case.explain(series)).all()


def test_failures_are_reported_in_info(case):
    if "learning_rate" in case.config.traced:
        with pytest.raises(FitError, match=r"diverged at step \d"):
            case.fit(case.train, rate=1000.0)[1].raise_if_failed()
    broken = case.train.copy()
    broken[7, 0] = np.nan
    assert case.fit(broken)[1].status == Status.BAD_DATA
    ids = (
        np.arange(ROWS, dtype=np.int32) if case.config.min_rows > 1 else np.full(ROWS, -1, np.int32)
    )
    assert case.fit(case.train, segments=ids)[1].status == Status.TOO_SHORT


def test_training_and_scoring_lower_for_accelerators(case):
    def run(key, train):
        state, _ = case.fit(train, key=key)
        return case.method.score(state, train, case.config), case.method.explain(
            state, train, case.config
        )

    lowered = jax.export.export(jax.jit(run), platforms=("cuda", "tpu"))(
        jax.random.key(0), case.train
    )
    assert [result.shape for result in lowered.out_avals] == [(ROWS,), case.train.shape]
    text = lowered.mlir_module()
    assert ("stablehlo.convolution" in text) == (case.name in ("auto", "vace", "cyfa"))
    assert "1.14750128E-5" not in text.upper()  # a coefficient of the CPU's tanh


def test_the_accelerator_path_gives_the_same_scores(case):
    with only_for("accelerator"):
        found = case.score(case.test)
    assert_close(found, case.score(case.test))


def test_one_channel(case):
    if case.preset == "paper":  # compiling these too would take a minute
        state, _ = jax.eval_shape(case.fit, case.train[:, :1])
        score = functools.partial(case.method.score, config=case.config)
        assert jax.eval_shape(score, state, case.test[:, :1]).shape == (LENGTH,)
        return
    state, info = case.fit(case.train[:, :1])
    assert info.ok and np.isfinite(case.score(case.test[:, :1], state=state)).all()


@pytest.mark.parametrize("choice", CASES, ids="-".join)
def test_64_bit_mode_leaves_every_loop_with_one_type(choice):
    method, config = method_module(choice[0]), make_config(*choice, SMALL.get(choice, {}))

    def everything(key, x):
        state, _ = method.fit(key, x, config)
        return method.score(state, x, config), method.explain(state, x, config)

    with jax.enable_x64(True):
        scores, blame = jax.eval_shape(everything, jax.random.key(0), np.zeros((ROWS, 3)))
    assert scores.shape == (ROWS,) and blame.shape == (ROWS, 3)
