import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def evaluate(tsad, pump):
    plant = pump().assign(truth=((np.arange(2000) >= 1700) & (np.arange(2000) < 1740)).astype(int))
    plant.assign(score=-plant["flow"])[["score"]].to_csv("scores.csv")
    plant.to_csv("plant.csv")
    plant[::-1].to_csv("other.csv", date_format="%d.%m.%Y %H:%M")
    return lambda *options: tsad("evaluate", "scores.csv", "--window", 10, "--labels", *options)


@pytest.mark.parametrize(
    "ranges",
    [
        "start,end\n2024-03-02 04:20,2024-03-02 04:59\n",
        "From;To;Why\n2.3.2024 04:20;2.3.2024 04:40;leak\n2.3.2024 04:30;2.3.2024 04:59;x\n",
        "2024-03-02T04:20:00,2024-03-02T04:59:00\n",
        "start,end,label\n1700,1739,1\n5,9,0\n",
    ],
)
def test_a_named_column_and_ranges_give_the_same_measures(evaluate, ranges, tmp_path):
    expected = evaluate("plant.csv", "--label", "truth")
    (tmp_path / "ranges.csv").write_text(ranges)
    assert expected.status == 0 and "1.0000" in expected.out
    assert (
        evaluate("ranges.csv").out == evaluate("other.csv", "--label", "truth").out == expected.out
    )


def test_labels_that_cannot_be_used_name_the_cause(evaluate):
    assert "--label" in evaluate("plant.csv").err
    assert "Did you mean 'truth'" in evaluate("plant.csv", "--label", "trut").err
    for start, end, message in [(2020, 2021, "No range holds"), (2025, 2024, "ends before")]:
        pd.DataFrame({"start": [f"{start}-01-01"], "end": [f"{end}-01-01"]}).to_csv("ranges.csv")
        assert message in evaluate("ranges.csv").err
