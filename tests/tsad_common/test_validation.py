import dataclasses
from collections.abc import Callable
from typing import Annotated, Literal

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta

import vace_jax
from tsad_common import InputError
from tsad_common.validation import Count, Share, Validated


@dataclasses.dataclass(frozen=True)
class Settings(Validated):
    steps: Count = 1
    share: Share = 0.5
    sizes: Annotated[tuple[Count, ...], Meta(min_length=2, max_length=2)] = (1, 2)
    kind: Literal["a", "b"] = "a"
    on: bool = False
    gain: float = 1.0
    note: str | None = None


@pytest.mark.parametrize(
    "given",
    [
        {"steps": "1e3", "share": ".25", "sizes": "(3, 4)", "on": "True"},
        {"steps": 1000.0, "share": np.float32(0.25), "sizes": np.array([3, 4]), "on": np.True_},
        {"steps": np.int64(1000), "share": jnp.float32(0.25), "sizes": ["3", 4], "on": 1},
    ],
)
def test_equal_settings_become_the_same_plain_values(given):
    assert repr(Settings().replace(**given)) == repr(Settings(1000, 0.25, (3, 4), on=True))


@given(st.floats(0, 1), st.integers(1, 2**40))
def test_text_is_read_exactly(share, steps):
    assert Settings(str(steps), str(share)) == Settings(steps, share)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"step": 1}, "Unknown setting 'step'. Did you mean 'steps'"),
        ({"steps": 0}, "steps must be a whole number of at least 1, not 0"),
        ({"steps": None}, "whole number"),
        ({"share": "2"}, "from 0 to 1, not '2'"),
        ({"gain": "inf"}, "gain must be a finite number"),
        ({"gain": float("nan")}, "gain must be a finite number"),
        ({"sizes": 3}, "a list of 2 values, with each entry a whole number of at least 1"),
        ({"kind": "c"}, "one of a, b"),
        ({"on": "maybe"}, "true or false"),
        ({"note": 3}, "must be text"),
    ],
)
def test_a_message_names_the_setting_the_rule_and_the_value(given, message):
    with pytest.raises(InputError, match=message):
        Settings().replace(**given)


def test_a_methods_config_can_be_extended_by_fields_of_any_plain_kind():
    @dataclasses.dataclass(frozen=True)
    class Mine(vace_jax.Config):
        name: str = "mine"
        gain: float | None = None
        names: tuple[str, ...] = ()
        activation: Callable[[float], float] = abs

    config = Mine.paper(name="1", gain=".5", names="a,b", activation=jnp.tanh)
    assert (config.name, config.gain, config.names) == ("1", 0.5, ("a", "b"))
    assert config.replace(gain="none").gain is config.replace(gain=None).gain is None
    assert hash(config.suited_to([200]).static()) == hash(config) and config.activation is jnp.tanh
    with pytest.raises(InputError, match="gain must be a finite number"):
        config.replace(gain="nan")
