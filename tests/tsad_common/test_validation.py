import dataclasses
from typing import Annotated, Literal

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta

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
