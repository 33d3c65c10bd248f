"""One table, as different tools save it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tsad_jax import Columns, InputError
from tsad_jax.reading.files import read_table, read_tables

EXPORTS = Path(__file__).parents[2] / "exports"
CLEAN = pd.read_csv(EXPORTS / "clean.csv")


def assert_clean(table, expected=CLEAN, timed=True):
    np.testing.assert_array_equal(table.values[:], expected.iloc[:, 1:])
    assert set(np.diff(table.seconds)) == {1800} if timed else table.seconds is None


@pytest.mark.parametrize("block", [1 << 24, 2000])
@pytest.mark.parametrize("name", sorted(path.name for path in EXPORTS.iterdir()))
def test_each_export_whole_and_in_blocks(name, block, monkeypatch):
    monkeypatch.setattr("tsad_jax.reading.text.blocks.BLOCK_BYTES", block)
    table = read_table(EXPORTS / name)
    expected = pd.read_csv(EXPORTS / "missing_empty.csv") if "missing" in name else CLEAN
    assert_clean(table, expected, timed=name != "headerless.txt")


def test_binary_formats(tmp_path):
    frame = CLEAN.assign(time=pd.to_datetime(CLEAN["time"]))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.set_index("time")[::-1].to_parquet(tmp_path / "indexed.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    np.save(tmp_path / "a.npy", CLEAN.iloc[:, 1:].to_numpy())
    for path in tmp_path.iterdir():
        assert_clean(read_table(path), timed=path.suffix != ".npy")
        path.write_bytes(path.read_bytes()[:500])
        with pytest.raises(InputError, match="cannot be read"):
            read_table(path)


def test_ambiguous_dates_name_the_option(tmp_path):
    (path := tmp_path / "a.csv").write_text("time,a\n03/04/2024 10:00,1\n03/04/2024 11:00,2\n")
    with pytest.raises(InputError, match="--dates day-first"):
        read_table(path)
    assert (
        read_table(path, Columns(dates="day-first")).seconds[0]
        == pd.Timestamp("2024-04-03 10:00").timestamp()
    )


@pytest.mark.parametrize("block", [1 << 24, 2000])
def test_machines_in_one_file_and_columns_overridden(tmp_path, block, monkeypatch):
    monkeypatch.setattr("tsad_jax.reading.text.blocks.BLOCK_BYTES", block)
    both = pd.concat([CLEAN.assign(unit=name, shift=1) for name in "xy"]).sort_index()
    both[::-1].rename(columns={"time": "t"}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="--group 'unit'"):
        read_table(path)
    tables = read_tables(path, Columns(time="t", group="unit", ignore="shift"))
    assert set(tables) == {"x", "y"}
    with pytest.raises(InputError, match="holds 2 machines"):
        read_table(path, Columns(time="t", group="unit"))
    for table in tables.values():
        assert_clean(table)
