import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_common import InputError
from vace_jax import Config


def test_text_settings_equal_typed_ones():
    text = Config().replace(steps="3", widths="4,4,4,4", shorten="False", learning_rate="1e-3")
    assert text == Config(steps=3, widths=[4] * 4, shorten=False, learning_rate=0.001)
    assert isinstance(hash(text), int)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 3}, "Unknown setting 'step'. Did you mean 'steps'"),
        ({"steps": "2.5"}, "whole number"),
        ({"steps": -1}, "at least 0"),
        ({"patch": 10**6}, "from 8 to 4096"),
        ({"learning_rate": "nan"}, "finite number"),
        ({"fusion": "max"}, "one of minmax, plain, zscore"),
        ({"widths": "1,2"}, "a list of 4 values"),
        ({"shared": "maybe"}, "true or false"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Config().replace(**settings)


@given(st.integers(120, 3000))
def test_windows_shorten_to_suit_and_scoring_can_tell_how(rows):
    suited = Config().suited_to([rows])
    assert suited.min_train_rows <= rows
    assert suited == suited.suited_to([rows]) == suited.suited_to([4096])
    assert Config().with_patch(suited.patch) == suited
    assert Config.paper().suited_to([rows]) == Config.paper()
