import gzip
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsad_jax import InputError
from tsad_jax.reading import read_table
from tsad_jax.reading.cell_values import as_labels

pytestmark = pytest.mark.filterwarnings("ignore:Columns that are left out")
CLEAN = "time,a,b\n2024-03-04 00:00,1.5,2\n2024-03-04 00:30,2.5,-3\n2024-03-04 01:00,3.5,4\n"
VALUES = [[1.5, 2], [2.5, -3], [3.5, 4]]


@pytest.fixture
def read(tmp_path):
    def run(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffsep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Line 2 export,,\n,,\n" + CLEAN,
        CLEAN.replace("b\n", "b\n,degC,bar\n"),
        CLEAN.replace("time", "when"),
        CLEAN + "Total,7.5,3\n",
        "Site,Plant A,Line 3\n" + CLEAN,
        CLEAN.replace("time,", '"Time\n[s]",'),
        CLEAN.replace("time,", ""),
        "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    ],
)
def test_ways_of_saving_one_table(read, content):
    table = read(content)
    assert table.values.tolist() == VALUES and table.names == ["a", "b"]
    assert table.index[1] == "2024-03-04 00:30"


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zip"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
def test_as_pandas_saves_it(tmp_path, suffix, header, index):
    path = tmp_path / f"data.csv{suffix}"
    pd.DataFrame(VALUES).to_csv(path, header=header, index=index and header)
    assert read_table(path).values.tolist() == VALUES


@given(st.lists(st.tuples(st.floats(-1e30, 1e30), st.floats(-1, 1)), min_size=1, max_size=5))
def test_numbers_are_read_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("exact") / "data.csv"
    pd.DataFrame(rows, columns=["a", "b"]).to_csv(path, index=False)
    np.testing.assert_array_equal(read_table(path).values, rows)


def test_a_late_fraction(read):
    assert read("a,b\n" + "1,2\n" * 400_000 + "0.4,2\n").values[-1, 0] == 0.4


def test_numbered_channels_with_a_label(read):
    table = read("0,1,Label\n5,6,Normal\n7,8,A ttack\n")
    assert table.names == ["0", "1"] and as_labels(table.label).tolist() == [0, 1]


def test_a_column_of_remarks_is_named_and_left_out(read):
    with pytest.warns(UserWarning, match="remarks"):
        assert read("a,b,remarks\n1,2,checked\n3,4,\n").values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2\nNaN,NaN\n,\n3,4\n,\n", [[1, 2], [np.nan] * 2, [np.nan] * 2, [3, 4]]),
        ("2024-01-01,NaN\n2024-01-02,5\n", [[np.nan], [5]]),
        ("time,a\n2024-01-01,\n2024-01-02,5\n", [[np.nan], [5]]),
        ('a,label\n"1",0.5,0\n"2",0.7,1\n', [[0.5], [0.7]]),
        (",a,label\nUTC,C,flag\n2024-01-01,5,0\n", [[5]]),
        ("ts,a\n1,5\n2,6\nTotal,11\n", [[5], [6]]),
        ("a,b\n1,True\n2,\n3,False\n", [[1, 1], [2, np.nan], [3, 0]]),
        ("a;b\n" + "1;2\n" * 300 + "1,5;2\n", [[1, 2]] * 300 + [[1.5, 2]]),
        ("time;a\n1;1,5\n2;No Data\n", [[1.5], [np.nan]]),
        ("time,a\n3,7\n2,6\n1,5\n", [[5], [6], [7]]),
        ("time,tag,v\n1,a,5\n2,a,5\n1,b,6\n2,b,7\n", [[5, 6], [5, 7]]),
        ("id,a,pump\n1,5,ON\n2,6,off\n", [[5, 1], [6, 0]]),
        ("time,a\n1,5\ntime,a\n2,6\n", [[5], [6]]),
        ("time;a\n1/20/2024 1:00:00 AM;1,5\n1/20/2024 2:00:00 AM;2,5\n", [[1.5], [2.5]]),
    ],
    ids=range(14),
)
def test_no_row_is_lost_and_no_label_or_time_becomes_a_channel(read, content, expected):
    np.testing.assert_array_equal(read(content).values, expected)


@pytest.mark.parametrize(
    "content",
    [
        "Plant A, line 3\na\n1.5\n2.5\n",
        "Plant A, line 3\ntime;T, C\n1;1,5\n2;2,5\n",
        'time,a,note\n1,1.5,"x; y"\n2,2.5,"a|b"\n',
    ],
)
def test_marks_in_titles_names_and_remarks_are_no_delimiters(read, content):
    assert read(content).values.tolist() == [[1.5], [2.5]]


def test_a_zip_file_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN), archive.writestr("b.csv", CLEAN)
    with pytest.raises(InputError, match="one file, not 2"):
        read_table(path)


def test_another_encoding(read):
    assert read(CLEAN.replace(",a,", ",温度,").encode("gbk"), encoding="gbk").names[0] == "温度"


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "data.csv", "is empty"),
        ("just,some\nwords,here\n", "data.csv", "no rows of numbers"),
        (bytes(range(256)), "data.csv", "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "data.csv.gz", "cannot be read"),
        (CLEAN + "2024-03-04 01:30,4", "data.csv", "cut-off line"),
        (CLEAN.replace("2.5", "2.5.1"), "data.csv", "'a' holds '2.5.1' in row 1"),
        (CLEAN.replace("a,b", "a,a"), "data.csv", "Two columns are named 'a'"),
        ('a,b\n998,5\n"1,002",6\n', "data.csv", "thousands.*--decimal"),
        ("a,b\n1,2\n", "data.tar.gz", "cannot be read"),
        (",".join(["1"] * 3000), "data.csv", "from 1 to 2048"),
    ],
)
def test_bad_files_name_the_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def timed(stamps, name="time"):
    return f"{name},a\n" + "".join(f"{stamp},{i}\n" for i, stamp in enumerate(stamps))


@pytest.mark.parametrize(
    "form",
    [
        "%Y%m%d%H%M%S",
        "%y-%m-%d %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p CEST",
        "%d %b %Y,%H:%M:%S",
        "%Y-%m-%d_%H-%M-%S",
        "%m.%d.%Y %H:%M",
        "%FT%T+01:00[Europe/Paris]",
        "%Y年%m月%d日 %H:%M",
    ],
)
def test_forms_of_time(read, form):
    stamps = pd.date_range("2024-03-30 22:00", periods=300, freq="10min").strftime(form)
    table = read(
        timed(stamps, "date,time" if "," in form else "time")
        + "StdDev,,\n"[: 7 + ("," in form)]
        + "1\n"
    )
    assert table.order is None and set(np.diff(table.seconds)) == {600} and len(table) == 300


def test_a_clock_change_with_a_skipped_sample(read):
    minutes = np.r_[0:180, 121:240]
    table = read(timed(pd.Timestamp("2024-10-27") + pd.to_timedelta(minutes, "min")))
    assert table.order is None and np.diff(table.seconds).max() == 120


def test_readings_a_moment_apart_share_a_row_and_keep_their_label(read):
    lines = [
        f"{t + i / 100},{tag},{t + i},192,{t == 20:d}"
        for t in range(0, 300, 10)
        for i, tag in enumerate("ab")
    ]
    table = read("time,TagName,Value,Quality,label\n" + "\n".join(lines))
    assert table.values[:3].tolist() == [[0, 1], [10, 11], [20, 21]] and table.label.sum() == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n997;1\n998;1\n999;1\n1.001;1\n", "thousands"),
        ("time,a,b\n1,5,6\ntime,b,a\n2,6,5\n", "another order"),
        ("time,unit,a,b\n1,1,.5,.6\n1,2,.7,.8\n2,1,.1,.2\n2,2,.3,.4\n", "--group 'unit'"),
        ("time,tag,value,site\n1,a,5,x\n1,a,6,y\n1,b,7,x\n1,b,8,y\n", "--group"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_mangled_files_give_a_table_or_one_message(as_a_user):
    printed = as_a_user(sys.executable, Path(__file__).with_name("fuzz.py"), "0", "300")
    assert re.fullmatch(r"\d\d+ tables\n", printed), printed
