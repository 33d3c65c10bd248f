import numpy as np
import pytest

from cyfa_jax import Config
from cyfa_jax.training import optimiser
from tsad_jax import Detector, FitError
from tsad_jax.plots import latent_plot


def test_a_forced_collapse_is_detected(waves):
    forced = {"reconstruction_weight": 0, "prior_weight": 0, "cycle_weight": 10}
    with pytest.raises(FitError, match="collapsed"):
        Detector("cyfa", settings=forced).fit(waves(2000, 5))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_constant_channels_and_huge_raw_values(waves, preset):
    train, test = (waves(1000, seed=i).astype(float) * [1, 1, 0] + 1e9 for i in range(2))
    test[400:440, 0] += 3
    test[700:740, 2] += 1
    detector = Detector("cyfa", preset, settings={"scaling": "robust", "encoder": "light"}).fit(
        train
    )
    alarms = detector.predict(test)
    assert alarms[400:440].any() and alarms[700:740].any() and alarms[60:400].mean() < 0.05


def test_the_latent_plot_shows_a_spread(waves):
    codes = Detector("cyfa").fit(waves(2000, 5)).embed(waves(500, 5, seed=1))
    (dots,) = latent_plot(codes).data
    assert codes.shape == (500, 16) and np.std(dots.x) >= np.std(dots.y) > 0.1


def test_the_rate_stays_down_after_the_last_step():
    update = optimiser(Config(steps=4)).update
    state, moves = optimiser(Config(steps=4)).init(np.ones(1, np.float32)), []
    for _ in range(9):
        change, state = update(np.ones(1, np.float32), state)
        moves.append(-change[0])
    np.testing.assert_allclose([moves[0], *moves[4:]], [5e-3, *[2.5e-4] * 5], rtol=1e-3)
