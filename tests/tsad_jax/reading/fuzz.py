"""Reads seeded, mangled files under memory and time caps: python fuzz.py FIRST_SEED COUNT.

Each must give a table, or one `InputError`. Any other outcome is printed with its seed.
"""

import gzip
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import pandas as pd

from tsad_jax import Columns, InputError
from tsad_jax.reading import read_table
from tsad_jax.reading.live_lines import LineParser
from tsad_jax.runtime.training_data import TrainingData

MEMORY, SECONDS = 3 << 30, 20
SAMPLES = sorted((Path(__file__).parents[2] / "exports").iterdir())
PIECES = [
    *"\",;\t |\r\n\0#.-:/%'",
    *(
        "NA",
        "ON",
        "TRIP",
        "inf",
        "1e999",
        "9" * 400,
        "1,234",
        "1.234,5",
        "12 bar",
        "0x1F",
        "é",
        "٣",
    ),
    *("9999-12-31", "0001-01-01", "13/03/2024 00:00:00 +01:00", "25:61:00", "45352.5", "3 days"),
    *("time", "Ts", "label", "tag", "value", "state", "date", "#group", "\ufeff", "-1", "1e18", ""),
]


def mangled(rng):
    content = rng.choice(SAMPLES).read_bytes()
    text = content.decode("utf-16" if b"\0" in content else "utf-8", "replace")
    lines = text.splitlines(keepends=True)[: rng.choice([1, 2, 3, 10, 80])]
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        at, piece = min(int(rng.expovariate(0.15)), len(lines) - 1), rng.choice(PIECES)
        place, mark = rng.randrange(len(lines[at]) + 1), max(",;\t", key=text.count)
        match rng.randrange(6):
            case 0:
                lines[at] = lines[at][:place] + piece + lines[at][place + rng.randrange(4) :]
            case 1:
                lines[at:at] = lines[at : at + rng.choice([1, 30])]
            case 2:
                lines = [line.replace(rng.choice(",.:- 0"), piece) for line in lines]
            case 3:
                lines[at:] = rng.sample(lines[at:], len(lines[at:]))
            case _:  # one cell, or the rest of its column
                column = rng.randrange(5)
                for i in range(at, rng.choice([at + 1, len(lines)])):
                    cells = lines[i].rstrip("\r\n").split(mark)
                    cells[column % len(cells)] = rng.choice([piece, piece, rng.choice(PIECES)])
                    lines[i] = mark.join(cells) + "\n"
    return "".join(lines)


def read_one(seed, folder):
    rng = random.Random(seed)
    text, kind = mangled(rng), rng.choice([".csv"] * 12 + [".csv.gz", ".xlsx", ".parquet"])
    path, content = folder / f"a{kind}", text.encode(rng.choice(["utf-8"] * 5 + ["utf-16"]))
    if kind in (".xlsx", ".parquet"):
        frame = pd.read_csv(SAMPLES[2], nrows=20)
        frame.to_excel(path) if kind == ".xlsx" else frame.to_parquet(path)
    content = {".csv": content, ".csv.gz": gzip.compress(content, mtime=0)}.get(kind)
    content = bytearray(path.read_bytes() if content is None else content)
    if kind != ".csv" and rng.random() < 0.7:
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)
    data = TrainingData(read_table(path))
    assert len(data.slots) and data.slots.max() < len(data.rows)
    LineParser(Columns(), data.columns, {}, len).table(text.split("\n"), 0)


def too_slow(*_):
    raise RuntimeError(f"took over {SECONDS} s")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGALRM, too_slow)
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", UserWarning)
    tables = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            signal.alarm(SECONDS)
            try:
                read_one(seed, Path(folder))
                tables += 1
            except InputError as error:
                # A library's own words will do for a damaged archive, but not for plain text.
                if len(str(error)) > 1000 or ".csv cannot be read" in str(error):
                    print(f"Seed {seed} has an unclear message: {str(error)[:300]}")
            except Exception:
                print(f"Seed {seed}: {traceback.format_exc(limit=-2)}")
    print(f"{tables} tables")
