import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vace_jax
from tsad_jax import InputError, auto
from tsad_jax.baselines import knn


def test_a_shortened_network_is_scored_as_it_was_trained(waves):
    config, test = auto.Config(patch=64), waves(2000, seed=1)
    state, info = auto.fit(jax.random.key(0), waves(600), config)
    assert info.ok and len(state["vace"]["patch_rows"]) == 32
    assert np.mean(auto.score(state, test, config) > state["threshold"]) < 0.01


def test_a_members_settings_can_be_nested_or_named():
    nested = auto.Config(vace=vace_jax.Config(anchors=32), knn=knn.Config(bank=64), vace_weight=1)
    assert nested == auto.Config().replace(anchors="32", bank=64, vace_weight="1")
    assert (nested.anchors, nested.bank) == (32, 64) and pickle.loads(
        pickle.dumps(nested)
    ) == nested
    assert auto.Config(patch=48).vace == vace_jax.Config().suited_to([600])
    assert auto.Config(fusion="minmax").frozen().vace.freeze
    assert not vars(vace_jax.Config()).keys() & vars(knn.Config()).keys()


@given(st.integers(24, 200), st.integers(150, 3000), st.booleans())
def test_the_stored_form_gives_back_a_shortened_config(patch, rows, shorten):
    config = auto.Config(vace=vace_jax.Config(patch=patch, shorten=shorten)).suited_to([rows])
    assert auto.Config(**json.loads(json.dumps(config.settings()))) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"banks": 64}, "Did you mean 'bank'"),
        ({"patch": 1}, "patch must be a whole number from 8"),
        ({"vace": {"stepz": 1}}, "vace must be a vace_jax.config.Config"),
        ({"knn": vace_jax.Config()}, "knn must be a"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        auto.Config(**settings)
