"""What is learnt from a dirty history, and what is said about the rest."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

from tsad_common.errors import InputError
from tsad_jax import Detector
from tsad_jax.history.running import stopped_rows
from tsad_jax.reading.columns import Columns
from tsad_jax.recipe import Recipe
from tsad_jax.runtime.training_data import TrainingData

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.arange(1000)
FAULT = (ROWS >= 400) & (ROWS < 440)


def settled(train, preset="default", method="auto", **more):
    Recipe(method, preset).suit(data := TrainingData(train, **more))
    return data


@pytest.mark.parametrize("seed", range(5))
def test_clean_rows_trends_regimes_and_habits_are_learnt_as_they_are(pump, seed):
    rng, train = np.random.default_rng(seed), pump(ROWS, seed)
    train["trend"], train["regime"] = train.aux + 0.05 * ROWS, train.flow + 30 * (ROWS // 300 % 2)
    train["switch"] = 1.0 * (ROWS % 333 == 7)
    train["spiky"] = rng.normal(size=1000) + (rng.random(1000) < 0.02) * rng.uniform(30, 90, 1000)
    train["nightly"] = rng.normal(size=1000) + 40 * (ROWS % 240 > 230)
    data = settled(train)
    assert not data.left_out and data.learnt.all() and data.rows is data.given_rows


@pytest.mark.parametrize("value", [-9999, 0, 32767, 1e30])
@pytest.mark.parametrize("cells", [[500], [500, 501, 502], np.arange(20) ** 2 * 2 + 3])
def test_stray_cells_are_named_and_mended(pump, value, cells):
    train = pump(ROWS)
    data = settled(train.assign(flow=train.flow.mask(np.isin(ROWS, cells), value)))
    assert {(x["why"], *x["channels"]) for x in data.left_out} == {("stray value", "flow")}
    assert np.abs(data.rows[:, 0]).max() < 3 and data.timing.low[0] > 10


@pytest.mark.parametrize("why", ["out of range", "noisy", "stuck", "broken relation"])
def test_a_faulty_stretch_is_reported_and_left_out(pump, why):
    train, noise = pump(ROWS).reset_index(drop=True), np.random.default_rng(0).normal(size=1000)
    channel, values = {
        "out of range": ("flow", train.flow - 9),
        "noisy": ("temp", train.temp + noise),
        "stuck": ("aux", 3.0),
        "broken relation": ("flow", 40 - train.flow),
    }[why]
    train[channel] = train[channel].mask(FAULT, values)
    (found,) = json.loads(json.dumps((data := settled(train)).left_out))
    assert found["why"] == why and channel in found["channels"]
    assert np.sum(data.learnt == FAULT) <= 8 and settled(train, "paper").learnt.all()


@pytest.mark.parametrize("frozen", [False, True])
def test_a_change_that_has_not_ended_is_learnt(pump, frozen):
    train = pump(ROWS)
    data = settled(train.assign(flow=train.flow.mask(ROWS >= 960, 0 if frozen else train.flow - 9)))
    assert not data.left_out and data.learnt.all()


def test_a_late_fault_does_not_take_the_last_rows_with_it(pump):
    train = pump(ROWS)
    data = settled(train.assign(flow=train.flow - 9 * ((ROWS >= 940) & (ROWS < 975))))
    assert data.left_out and data.learnt.all() and np.abs(data.rows[:, 0]).max() < 3


@pytest.mark.parametrize("habit", ["move", "rest"])
@pytest.mark.parametrize("change", [-9, np.nan])
def test_the_only_habits_of_other_channels_are_learnt(pump, habit, change):
    train, rare = pump(ROWS), (ROWS >= 410) & (ROWS < 425)
    train["valve"] = 1.0 * rare if habit == "move" else np.where(rare, 1.0, ROWS % 3)
    data = settled(train.assign(flow=train.flow.mask(FAULT, train.flow + change)))
    assert data.left_out and data.learnt.all() and np.abs(data.rows[:, 0]).max() < 3


def test_rests_that_recur_and_bursts_among_bursts_are_learnt(pump):
    train, rng = pump(ROWS), np.random.default_rng(0)
    train["aux"] = train.aux.mask(np.isin(ROWS // 12, [9, 20, 61]), 3.0)
    train["c"] = rng.normal(size=1000) + 5 * FAULT
    assert [x["channels"] for x in settled(train).left_out] == [["c"]]
    for name, places in {"a": [9, 70, 201], "b": [33, 150, 180]}.items():
        train[name] = rng.normal(size=1000) + np.isin(ROWS // 4, places) * rng.uniform(30, 90, 1000)
    assert settled(train).learnt.all()


def test_a_counter_stays_a_rate_when_cells_are_mended(pump):
    train = pump(ROWS)
    train["total"] = train.flow.cumsum()
    data = settled(train.assign(temp=train.temp.mask(ROWS == 500, -9999)))
    assert data.left_out and np.abs([data.rows[:, -1], data.given_rows[:, -1]]).max() < 3


def test_the_clock_has_a_time_for_each_row(pump):
    np.testing.assert_array_equal(np.diff(TrainingData(pump(ROWS)).clock), np.full(999, 60))
    assert TrainingData(pump(ROWS).to_numpy()).clock is None


def test_outages_are_not_learnt_as_flat_readings(pump):
    train = pump(ROWS)
    train.iloc[300:600], train.iloc[700:760, 2], train.iloc[900:910, 3] = np.nan, np.nan, np.nan
    data = settled(train, "paper")
    assert [x["why"] for x in data.left_out] == ["no readings", "dead sensor"]
    assert data.learnt.sum() == 640 and np.diff(data.rows[900:910, 3]).all()


def test_labelled_excluded_and_stopped_rows_are_not_learnt(pump):
    train = pump(ROWS).assign(label=np.where(ROWS < 9, -999, FAULT))
    train["motor"] = np.where(ROWS >= 900, "STOP", "RUN")
    period = "2024-03-01 10:00", pd.Timestamp("2024-03-01 09:09", tz="UTC")
    data = settled(train.tz_localize("CET"), given=Columns(running="motor"), exclude=[period])
    assert [x["why"] for x in data.left_out] == ["labelled", "excluded", "stopped"]
    assert data.learnt.sum() == 850
    assert stopped_rows(data.given_rows, data.columns, data.centre).sum() == 100
    with pytest.raises(InputError, match="labelled"):
        TrainingData(train.assign(label=1))


def test_training_scores_are_those_of_the_rows_as_given(pump):
    train = pump(ROWS)
    train["flow"] = (train.flow - 6 * FAULT).mask(ROWS == 77, -9999)
    with pytest.warns(UserWarning, match="Left out of training"):
        detector = Detector("pca").fit(train)
    assert len(detector.left_out_) == 2 and detector.predict(pump())[1700:1740].all()
    np.testing.assert_array_equal(detector.decision_scores_, detector.decision_function(train))


def test_the_commands_choose_rows_or_search_without_labels(pump, tsad):
    pump().assign(label=0).to_csv("x.csv")
    pump().assign(label=1).to_csv("wrong.csv")
    detect, until = ("detect", "--method=pca", "--no-report"), "--train-until=2024-03-01T16:40"
    with warnings.catch_warnings(record=True, action="always") as told:
        assert "1,000 rows" in tsad(*detect, "x.csv", until, "--exclude=5..9", "--out=a").err
    assert "00:05:00 to 2024-03-01 00:09:00" in str(told[-1].message)
    assert tsad(*detect, "wrong.csv", "--out=b").status == 0
    assert pd.read_csv("b/scores.csv").alarm[1700:1740].all()
    assert "FROM..TO" in tsad(*detect, "x.csv", "--exclude=5", "--out=c").err
