"""Store folders of results and an export, which later versions must still know as their own.

    python tests/released/results/make.py tests/released/results/COMMIT.zip

Run it with a release installed. Plotly's code is cut out of the pages, to keep the archive small.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import plotly.offline

QUICK = "--method pca --train-rows 500"
COMMANDS = [
    f"detect fleet.csv --group unit {QUICK} --out fleet",
    f"detect zoned.parquet {QUICK} --min-duration 3 --no-report --out zoned",
    f"detect shuffled.csv {QUICK} --no-report --out shuffled",
    f"detect seconds.csv {QUICK} --no-report --out seconds",
    "score fleet/model/a rows.csv --no-report --out rows",
    "export fleet/model/a --out model.jax",
    "study study.toml --data data --out study",
]


def tsad(command):
    subprocess.run([sys.executable, "-m", "tsad_jax", *command.split()], check=True)


def store():
    tsad("demo --out demo")
    shutil.rmtree("demo/model")
    plant = pd.read_csv("demo/sensors.csv", parse_dates=["time"])[1700:2700]
    machines = {"a": plant, "b/2": plant, "quiet": plant[:500].assign(flow=1.0)[["time", "flow"]]}
    fleet = pd.concat(machines, names=["unit"]).reset_index("unit")
    fleet.ffill().to_csv("fleet.csv", index=False)
    plant.assign(time=plant["time"].dt.tz_localize("CET")).to_parquet("zoned.parquet", index=False)
    american = plant.assign(time=plant["time"].dt.strftime("%b %d, %Y %I:%M %p"))
    american.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    plant.assign(time=plant.index / 2).to_csv("seconds.csv", index=False)
    plant.drop(columns="time").to_csv("rows.csv", index=False)
    Path("data").mkdir()
    shutil.copy("rows.csv", "data/1_pump_id_1_tr_500_1st_800.csv")
    Path("study.toml").write_text('method = "pca"\nseeds = 2\n')
    for command in COMMANDS:
        tsad(command)
    for page in Path().rglob("*.html"):
        page.write_text(page.read_text("utf-8").replace(plotly.offline.get_plotlyjs(), ""), "utf-8")
    for name in ("zoned.parquet", "shuffled.csv", "seconds.csv", "rows.csv"):
        Path(name).unlink()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
