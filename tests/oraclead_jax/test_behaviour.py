import jax
import numpy as np
import pandas as pd
import pytest

import oraclead_jax
from tsad_jax import Detector, FitError, InputError
from tsad_jax.plots import deviation_heatmap

NAMES = ["a", "b", "c", "d", "<f>"]


def plant(rows, seed):
    """Five wandering channels, of which c follows a."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows + 50, 5)), columns=NAMES).ewm(span=20).mean()[50:]
    return x.assign(c=x["a"] + 0.02 * rng.normal(size=rows)).reset_index(drop=True)


@pytest.fixture(scope="module")
def detector():
    return Detector("oraclead").fit(plant(2000, 0))


def test_two_channels_that_part_while_in_range_rank_first(detector):
    test = plant(1500, 1)
    test.loc[700:900, "c"] *= -1
    assert test["c"].abs().max() <= 1.1 * plant(2000, 0)["c"].abs().max()
    assert set(np.argsort(detector.explain(test)[700:900].mean(axis=0))[-2:]) == {0, 2}
    events = detector.detect(test)
    worst = events.loc[events["severity"].idxmax()]
    assert 700 <= worst["peak"] <= 905 and set(worst["channels"][:2]) == {"a", "c"}


@pytest.mark.parametrize("row", [1, 5, 300])
def test_later_rows_never_change_an_earlier_score(detector, row):
    test = plant(500, 1)
    changed = test.copy()
    changed[row:] += 100
    before, after = map(detector.decision_function, (test, changed))
    np.testing.assert_array_equal(before[:row], after[:row])
    assert after[row] > before[row]


def test_the_deviation_matrix_shows_a_cross(detector):
    test = plant(500, 1)
    test.loc[300:330, "d"] += 3
    matrix = detector.deviation_matrix(test, 305, 330)
    assert matrix.sum().idxmax() == "d"
    rows = [detector.deviation_matrix(test, row) for row in range(305, 330)]
    np.testing.assert_allclose(matrix, np.mean(rows, axis=0), atol=1e-5)
    assert deviation_heatmap(matrix).data[0].x[-1] == "&lt;f&gt;"
    with pytest.raises(InputError, match="not among the 500"):
        detector.deviation_matrix(test, 490, 510)


def test_a_collapsed_fit_is_reported():
    """Attention whose output weights are zero gives every channel the same embedding."""
    settings = {"residual": False, "learning_rate": 0, "epochs": 1, "epoch_steps": 1}
    run = oraclead_jax.init(jax.random.key(0), np.zeros((300, 5)), oraclead_jax.Config(**settings))
    run.params["encoder"]["attention"]["out"]["kernel"] *= 0
    with pytest.raises(FitError, match="collapsed"):
        Detector("oraclead", settings=settings).fit(plant(300, 0), start=run)


def test_ablations_train_with_vmapped_loss_weights():
    config = oraclead_jax.Config(distance="l1", epochs=2, epoch_steps=10)
    train = plant(300, 0).to_numpy()

    def fit(weight):
        hyper = {"reconstruction_weight": weight}
        return oraclead_jax.fit(jax.random.key(0), train, config, hyper=hyper)[1]

    info = jax.vmap(fit)(np.array([0, 0.1], np.float32))
    assert info.ok.all() and info.losses[0, 0] < info.losses[1, 0]
    assert (info.diagnostics["mean_sls"] > 0).all()
