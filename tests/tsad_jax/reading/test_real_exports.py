"""One pump, as historians, spreadsheets and other libraries hand it over."""

import datetime
import gzip
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tsad_jax import Columns, Detector, InputError
from tsad_jax.reading import read_table
from tsad_jax.reading.cell_values import as_labels
from tsad_jax.reading.files import read_tables

pytestmark = pytest.mark.filterwarnings("ignore:Columns that are left out|Each value of")


@pytest.fixture
def clean(pump):
    return pump(range(1600, 1900)).assign(flow=lambda x: (x["flow"] * 50).round(2))  # around 1,000


@pytest.fixture
def read(tmp_path):
    def run(text, given=None):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="")
        return read_table(tmp_path / "a.csv", given)

    return run


def assert_is(table, clean, named=True, timed=True):
    np.testing.assert_array_equal(table.values[:], clean)
    assert not named or table.names == list(clean)
    assert not timed or np.allclose(np.diff(table.seconds), 60, atol=1)


def written(frame, form, marks=",."):
    return frame.map(lambda x: format(x, form).translate(str.maketrans(",.", marks)))


def long_form(frame, tag="tag", value="value"):
    return frame.reset_index().melt("time", var_name=tag, value_name=value)


def with_times(frame, times, name="time"):
    return frame.set_axis(pd.Index(times, name=name)).to_csv()


def days(frame):
    return (frame.index - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")


def influx(frame):
    head = (
        "#group,false,false,true,true,false,false,true,true\n#datatype,string,long,dateTime:RFC3339,"
        "dateTime:RFC3339,dateTime:RFC3339,double,string,string\n#default,_result,,,,,,,\n"
        ",result,table,_start,_stop,_time,_value,_field,_measurement\n"
    )
    bounds = "2024-03-01T00:00:00Z,2024-03-03T00:00:00Z"
    return "\r\n".join(
        head + "".join(f",,{i},{bounds},{t:%FT%TZ},{x},{name},pump\n" for t, x in column.items())
        for i, (name, column) in enumerate(frame.items())
    )


def own_clocks(frame, tag, value):
    long = long_form(frame, tag, value)
    late = long.index // len(frame) * 14 + np.random.default_rng(0).random(len(long))
    return long.assign(time=long["time"] + pd.to_timedelta(late, "s"))


MINUTES = np.arange(1300, 1600)
FORMS = {
    "thousands": lambda x: written(x, ",.3f").to_csv(),
    "german thousands": lambda x: written(x, ",.4f", ".,").to_csv(sep=";"),
    "french thousands": lambda x: written(x, ",.3f", "\u202f,").to_csv(sep=";"),
    "swiss thousands": lambda x: written(x, ",.3f", "'.").to_csv(sep=";"),
    "quoted decimal commas": lambda x: x.to_csv(decimal=","),
    "units": lambda x: (x.astype(str) + [" m³/h", "bar", " °C", "%"]).to_csv(),  # noqa: RUF005
    "units and commas": lambda x: (written(x, ".4f", ".,") + " m3/h").to_csv(sep=";"),
    "aligned": lambda x: x.rename(pd.Timestamp.isoformat).reset_index().to_string(index=False),
    "spaces and quotes": lambda x: x.to_csv(sep=" "),
    "old line ends": lambda x: x.to_csv(lineterminator="\r"),
    "offset": lambda x: x.shift(11, "D").to_csv(date_format="%d/%m/%Y %H:%M:%S +01:00"),
    "serial days": lambda x: with_times(x, days(x)),
    "short serial days": lambda x: with_times(x, np.round(days(x), 5), "Date"),
    "elapsed": lambda x: with_times(x, [f"{m // 60}:{m % 60:02}:00" for m in MINUTES]),
    "elapsed minutes": lambda x: with_times(x, [f"{m // 60}:{m % 60:02}" for m in MINUTES]),
    "elapsed days": lambda x: with_times(x, pd.to_timedelta(MINUTES, "min")),
    "hour 24": lambda x: (
        x.shift(-300, "min").to_csv().replace("2024-03-02 00:00:00", "2024-03-01 24:00:00")
    ),
    "influxdb": influx,
    "home assistant": lambda x: (
        own_clocks(x, "entity_id", "state")
        .rename(columns={"time": "last_changed"})[["entity_id", "state", "last_changed"]]
        .to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ")
    ),
    "own clocks, any names": lambda x: own_clocks(x, "what", "x").to_csv(index=False),
    "sql dump": lambda x: long_form(x).assign(min=lambda y: y["value"]).to_csv(index_label="id"),
    "epoch beside a date": lambda x: x.assign(
        date=x.index.date, timestamp=x.index.as_unit("s").astype(int)
    ).to_csv(index=False),
    "date and hhmm": lambda x: x.assign(date=x.index.date, time=x.index.strftime("%H%M")).to_csv(
        index=False
    ),
    "coarser times first": lambda x: (
        x.reset_index().set_axis(x.index.floor("h").rename("sent")).to_csv()
    ),
    "batches and weekdays": lambda x: x.assign(
        what=[f"B{i // 40}" for i in range(300)], day=["Mon", "Tue", "Mon"] * 100
    ).to_csv(),
    "a date of service and hours of running": lambda x: x.assign(
        serviced="2024-01-05", uptime=[f"{m // 60 % 3}:{m % 60:02}" for m in MINUTES]
    ).to_csv(),
    "a stamp of import": lambda x: x.assign(
        imported=pd.date_range("2025", periods=300, freq="7ms")
    )[["imported", *x]].to_csv(),
    "long, twice": lambda x: pd.concat([long_form(x)] * 2).to_csv(index=False),
}


@pytest.mark.parametrize("block", [1 << 24, 3000])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, clean, form, block, monkeypatch):
    monkeypatch.setattr("tsad_jax.reading.text.blocks.BLOCK_BYTES", block)
    if form == "offset":
        clean = clean.shift(-200, "min").shift(1, "D")  # from the 13th on, the day is first
    if form == "own clocks, any names" and block == 3000:  # the first block holds one sensor
        with pytest.raises(InputError, match="If it names sensors, call it tag"):
            read(FORMS[form](clean))
        return
    table = read(FORMS[form](clean))
    assert_is(table, clean)
    assert table.time_kind == "seconds"


def test_aligned_columns_without_names_and_one_column_of_decimal_commas(read, clean, tmp_path):
    np.savetxt(tmp_path / "a.dat", clean, "%16.7e", "")
    np.savetxt(tmp_path / "b.txt", clean, header=" ".join(clean))
    assert_is(read_table(tmp_path / "a.dat"), clean, named=False, timed=False)
    assert_is(read_table(tmp_path / "b.txt"), clean, timed=False)
    one = clean[["aux"]]
    assert_is(read(one.to_csv(index=False, sep=";", decimal=",")), one, timed=False)


def test_a_mark_in_doubt_is_asked_for_and_a_change_of_unit_refused(read, clean):
    text = 'a,b\n"1,234",5\n"2,345",6\n'
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        read(text)
    assert [read(text, Columns(decimal=mark)).values[0, 0] for mark in ".,"] == [1234, 1.234]
    with pytest.warns(UserWarning, match="taken to mark decimals"):
        assert read("a\tb\n1,234\t5\n").values[0, 0] == 1.234
    with pytest.raises(InputError, match=r"'2 MW'.*not a number in 'kW'"):
        read("time,a\n" + "".join(f"{i},9{i}0 kW\n" for i in range(30)) + "30,2 MW\n")
    detector = Detector("pca").fit(clean.astype(str) + " bar")
    with pytest.raises(InputError, match="in 'psi', but the model was fitted on 'bar'"):
        detector.predict(clean.astype(str) + " psi")


@pytest.mark.parametrize("name", ["Ts", "ts", "Epoch", "time (ms)"])
@pytest.mark.parametrize("first", [True, False])
def test_a_name_alone_makes_no_time_beside_a_real_one(read, clean, name, first):
    frame = clean.rename(columns={"flow": name})
    moved = (
        frame.reset_index()[[name, "time", *frame.columns[1:]]] if first else frame.reset_index()
    )
    assert_is(read(moved.to_csv(index=False)), frame)
    assert Detector("pca").fit(frame).channels_ == list(frame)


def test_every_column_that_is_left_out_is_named(read, clean):
    more = {"id": range(300), "site": "A", "logged": clean.index, "changepoint": 0, "label": 0}
    with pytest.warns(UserWarning, match="'id' .row.*'logged' .another.*'changepoint'.*'site'"):
        detector = Detector("pca").fit(read(clean.assign(**more).to_csv()))
    with pytest.warns(UserWarning, match=r"left out: 'new' \(not in the model\)\.$"):
        detector.predict(clean.assign(**more, new=1.0))
    with pytest.raises(InputError, match="name a column twice"):
        read(clean.to_csv(), Columns(channels=("flow", "flow")))


def test_machines_on_their_own_clocks_are_never_merged(read, clean):
    other = clean.shift(7, "s")
    both = pd.concat([clean.assign(site="north"), other.assign(site="south")])
    for rows in (both, both.sort_index()):
        with pytest.raises(InputError, match="--group 'site'"):
            read(rows.to_csv())
    long = [own_clocks(x, "tag", "value").assign(host=n) for x, n in ((clean, "a"), (other, "b"))]
    with pytest.raises(InputError, match="--group 'host'"):
        read(pd.concat(long).to_csv(index=False))
    fields = [long_form(clean[["flow"]], "_field").assign(_measurement=name) for name in "ab"]
    assert read(pd.concat(fields).to_csv(index=False)).names == ["a.flow", "b.flow"]


def test_series_side_by_side_are_seen_by_numbers_and_in_an_index(clean):
    def fit(frame):
        return Detector("pca").fit(frame).channels_

    long = own_clocks(clean, "tag", "value").sort_values("time")
    assert fit(long.set_index("time")) == list(clean)
    for name in ("TagIndex", "metadata_id", "id", "register"):
        numbered = long.assign(tag=pd.factorize(long["tag"])[0]).rename(columns={"tag": name})
        assert fit(numbered) == ["0", "1", "2", "3"]
    for names in ("AB", (1, 2)):
        both = pd.concat([clean.assign(pump=names[0]), clean.shift(20, "s").assign(pump=names[1])])
        both = both.sort_index().sample(frac=0.9, random_state=0).sort_index()
        for frame in (both, both.reset_index()):
            with pytest.raises(InputError, match="--group 'pump'"):
                fit(frame)


def test_wide_tables_that_only_resemble_others_stay_whole(read, clean):
    rng = np.random.default_rng(0)
    for columns in (
        {"measurement": clean["flow"], "state": rng.choice(["ON", "OFF"], 300)},
        {"signal": rng.integers(-64, -59, 300), "value": clean["flow"]},
        {"step": np.arange(300) % 4, "mode": rng.choice(list("abc"), 300), "x": clean["flow"]},
        {"cavity_id": np.arange(300) % 4, "sensor": rng.integers(20, 26, 300), "x": clean["aux"]},
        {"x": clean["flow"], "mode": ["heat", "cool"] * 150},
        {"x": clean["flow"], "y": clean["aux"], "host": rng.choice(["gw1", "gw2"], 300)},
    ):
        assert read(pd.DataFrame(columns, clean.index).to_csv()).names == list(columns)


def test_elapsed_seconds_and_hours_of_a_date_are_times(read, clean):
    for name in ("t", "seconds", "t (s)"):
        table = read(with_times(clean, np.arange(300) / 10, name))
        assert table.names == list(clean) and table.seconds[-1] == 29.9
    hours = pd.date_range("2024-03-01", periods=300, freq="h")
    table = read(clean.assign(Date=hours.date, Hour=hours.hour + 1).to_csv(index=False))
    assert table.names == list(clean) and set(np.diff(table.seconds)) == {3600}


def test_channels_with_their_own_columns_of_times_are_refused(read, clean):
    slow = clean["temp"][::5].rename_axis("temp time").reset_index()
    with pytest.raises(InputError, match="'temp time' run at another pace"):
        read(pd.concat([clean["flow"].reset_index(), slow], axis=1).to_csv(index=False))


def test_na_is_a_name_for_a_machine_or_a_tag(read, clean, tmp_path):
    both = pd.concat([clean.assign(site=name) for name in ("NA", "None")])
    both.to_csv(tmp_path / "a.csv"), both.to_excel(tmp_path / "a.xlsx")
    for name in ("a.csv", "a.xlsx"):
        assert list(read_tables(tmp_path / name, Columns(group="site"))) == ["NA", "None"]
    named = clean.rename(columns={"aux": "NA"})
    assert_is(read(long_form(named).to_csv(index=False)), named)


def test_a_workbook_with_elapsed_times_and_one_with_empty_formulas(clean, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["time", *clean])
    for minute, row in zip(MINUTES.tolist(), clean.to_numpy().tolist(), strict=True):
        book.active.append([datetime.timedelta(minutes=minute), *row])
    book.active.append(["Total", "=SUM(B2:B301)"])
    book.save(path := tmp_path / "a.xlsx")
    assert_is(read_table(path), clean)
    book.active["C9"] = "=B9/200"
    book.save(path)
    with pytest.raises(InputError, match="C9 holds a formula with no stored value"):
        read_table(path)


def test_a_zip_made_by_finder(clean, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name in ("data/", "data/.DS_Store", "__MACOSX/data/._a.csv"):
            archive.writestr(name, "")
        archive.writestr("data/a.csv", clean.to_csv())
    assert_is(read_table(path), clean)


def test_frames_of_other_kinds_are_read_by_name(clean):
    frame = clean.reset_index().assign(label=0)
    expected = Detector("pca").fit(clean).decision_function(clean)
    records = lambda x: x.to_records(index=False)  # noqa: E731
    for kind in (pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas, records):
        detector, moved = Detector("pca").fit([kind(frame)]), kind(frame.iloc[::-1, ::-1])
        assert detector.channels_ == list(clean) and detector.interval_ == 60
        np.testing.assert_array_equal(detector.decision_function(moved), expected[::-1])
        np.testing.assert_allclose(detector.stream().update(kind(frame)), expected, 1e-4)


def test_times_in_an_index_of_any_kind(clean):
    one = clean.assign(machine=7).set_index("machine", append=True)
    batches = clean.assign(batch=np.arange(300) // 50).set_index("batch", append=True)
    for frame in (one, batches, one.swaplevel(), clean.to_period(), clean.rename(index=str)):
        detector = Detector("pca").fit(frame)
        assert detector.interval_ == 60 and detector.predict(frame).index.equals(frame.index)
    with pytest.raises(InputError, match="'machine' names several machines"):
        Detector("pca").fit(pd.concat([one, one.rename(index={7: 8})]))
    with warnings.catch_warnings(action="error"):
        zoned = clean.tz_localize("Europe/Berlin")
        Detector("pca").fit(zoned).detect(zoned.reset_index())


def test_an_array_takes_the_roles_it_is_given(tsad, clean):
    np.save("a.npy", np.c_[clean, np.arange(300) == 5, np.arange(300) % 7])
    roles = "--label", 5, "--ignore", 6
    assert "4 channels" in tsad("fit", "a.npy", *roles, "--method", "pca", "--out", "model").err
    assert tsad("score", "model", "a.npy", "--no-report", "--out", "out").status == 0
    detector = Detector("pca", columns=Columns(label=5, ignore=6)).fit(np.load("a.npy"))
    for rows in (np.load("a.npy"), clean.to_numpy()):
        expected = pd.read_csv("out/scores.csv")["score"]
        np.testing.assert_allclose(detector.decision_function(rows), expected, 1e-5)


def test_labels_by_their_name_or_their_words(read, clean):
    table = read(clean.assign(ATT_FLAG=[-999] * 299 + [1]).to_csv())
    assert_is(table, clean)
    np.testing.assert_array_equal(as_labels(table.label)[-2:], [np.nan, 1])
    assert_is(read(clean.assign(kind=["Normal", "Anomaly"] * 150).to_csv()), clean)


def test_files_as_their_publishers_give_them(shared_data):
    folder = shared_data / "as_published"
    assert read_table(folder / "d01_te.dat.xz").values.shape == (960, 52)
    train, test = (read_table(folder / f"BATADAL_dataset0{i}.csv.xz") for i in (3, 4))
    detector = Detector("pca").fit(train)
    assert detector.columns_.label == "ATT_FLAG" and detector.predict(test).mean() < 0.1


@pytest.mark.parametrize("before", [b"", b"a,b\n" + b"1,2\n" * 20_000], ids=["first", "later"])
def test_a_line_over_the_limit_is_refused_before_it_is_all_read(tmp_path, before):
    endless = gzip.compress(before + b"1," * (1 << 24), 1)  # cut off, so reading on would fail
    (path := tmp_path / "a.csv.gz").write_bytes(endless[:-20])
    with pytest.raises(InputError, match="longer than the limit of 1 MiB"):
        read_table(path)
