import numpy as np
import pytest

from tsad_jax.synthetic import KINDS, SCENARIOS, Fault, Plant, scenario


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_changes_only_its_own_cells(kind):
    plant = Plant(6, regimes=2)
    changed = plant.record(900, [Fault(kind, 300, 400, (2,))]) != plant.record(900)
    assert changed[301:400, 2].all() and changed.sum() <= 100


def test_a_broken_correlation_keeps_the_marginal():
    sound, broken = (Plant(6).record(9000, f) for f in ([], [Fault("correlation", 0, 9000, (0,))]))
    assert abs(np.corrcoef(sound.T)[0, 2]) > 0.9 and abs(np.corrcoef(broken.T)[0, 2]) < 0.85
    assert broken[:, 0].std() == pytest.approx(sound[:, 0].std(), rel=0.05)


def test_scenarios_are_seeded_and_train_on_normal_rows():
    for name, channels in zip(SCENARIOS, (28, 15, 9), strict=True):
        series = scenario(name, 3)
        assert series.values.shape[1] == channels and not series.labels[: series.train_rows].any()
        assert sum(c.stop - c.start for c in series.causes) == series.labels.sum()
        np.testing.assert_array_equal(series.values, scenario(name, 3).values)
