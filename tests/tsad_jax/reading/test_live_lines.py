"""Live lines are read as a file of the same lines is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_jax import Columns
from tsad_jax.reading import read_table
from tsad_jax.reading.files import read_tables
from tsad_jax.reading.live_lines import LineParser

FITTED = Columns(time=("time",), channels=("flow", "pump"))
CELLS = ["ON", " off ", "Tripped", "True", "No Data", "", "NaN", "inf", "2", "-1.5e3", "#DIV/0!"]
CELLS += ["0x1F"]


def lines(cells):
    return ["time,flow,pump", "0,1.5,1", *(f"{i},1.5,{cell}" for i, cell in enumerate(cells, 1))]


def live(lines):
    return LineParser(Columns(), FITTED, {}, pytest.fail).table(lines, 0)


def test_a_word_among_numbers_is_named_and_missing_in_both(tmp_path):
    text = ["time,flow,pump", "1,5,1", "2,6,OFF", "3,7,Tripped", "4,8,1"]
    (path := tmp_path / "a.csv").write_text("\n".join(text))
    for read in (lambda: read_table(path), lambda: live(text)):
        with pytest.warns(UserWarning, match=r"'pump' count as missing values: \['Tripped'\]"):
            np.testing.assert_array_equal(read().values[:, 1], [1, 0, np.nan, 1])


@pytest.mark.filterwarnings("ignore:Words in")
@given(st.lists(st.sampled_from(CELLS), max_size=6))
def test_any_mix_of_cells_reads_alike(tmp_path_factory, cells):
    (path := tmp_path_factory.mktemp("cells") / "a.csv").write_text("\n".join(lines(cells)))
    (table,) = read_tables(path, None, FITTED).values()
    np.testing.assert_array_equal(live(lines(cells)).values, table.values)


@pytest.mark.parametrize("cell", ["2.5.1", "1_000", "12 bar"])
def test_a_garbled_number_stops_a_file_and_costs_a_feed_one_line(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text("\n".join(lines([cell, "3"])))
    with pytest.raises(ValueError, match=f"holds '{cell}' in row 1"):
        read_table(path)
    skipped = []
    table = LineParser(Columns(), FITTED, {}, skipped.append).table(lines([cell, "3"]), 0)
    assert table.values[:, 1].tolist() == [1, 3]
    assert skipped == [f"Skipped line 3: '{cell}' is not a number."]


@pytest.mark.parametrize(
    "text",
    [
        "time;flow;pump|1;998;0.5|2;1,002;0.6",
        "time;flow;pump|1;998;0,5|2;1.002;0",
        "time;flow;pump|1;998 l/s;0|2;1'002 l/s;0",
        'time,flow,pump|1,998,"0,5"|2,"1.002,0",0',
        "time  flow  pump|   1   998   0.5|   2  1002   0.5",
    ],
)
def test_separators_and_units_read_alike(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text.replace("|", "\n"))
    assert read_table(path).values[:, 0].tolist() == [998, 1002]
    assert live(text.split("|")).values[:, 0].tolist() == [998, 1002]


def test_a_comma_in_doubt_and_a_line_over_the_limit_cost_a_feed_one_line_each():
    skipped, text = [], ["time,flow,pump", "1,998,0", '2,"1,002",0', "3," * 600_000, "4,999,0"]
    table = LineParser(Columns(), FITTED, {}, skipped.append).table(text, 0)
    assert table.values[:, 0].tolist() == [998, 999]
    assert "may separate thousands" in skipped[0] and "over 1 MiB" in skipped[1]


@pytest.mark.parametrize("noise", ["\0x;y,z", 'x;"y,z"\0|'])
def test_noise_before_the_header_costs_no_row(noise):
    assert live([noise, *lines(["3"])]).values.tolist() == [[1.5, 1], [1.5, 3]]


def test_a_name_that_comes_twice_stops_a_file_and_a_feed(tmp_path):
    text = ["time,flow,flow,pump", "1,5,6,0"]
    (path := tmp_path / "a.csv").write_text("\n".join(text))
    for read in (lambda: read_table(path), lambda: live(text)):
        with pytest.raises(ValueError, match="Two columns are named 'flow'"):
            read()


def test_a_released_model_that_chose_a_channel_twice_reads_it_twice():
    fitted = Columns(time=("time",), channels=("flow", "flow", "pump"))
    table = LineParser(Columns(), fitted, {}, pytest.fail).table(lines(["3"]), 0)
    assert table.values.tolist() == [[1.5, 1.5, 1], [1.5, 1.5, 3]]
