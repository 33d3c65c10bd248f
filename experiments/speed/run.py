"""Time the library on this machine's default JAX device. docs/speed.md explains the suites.

    python experiments/speed/run.py [SUITE ...] [--peer-python PYTHON] [--vace CHECKOUT FILE ...]

Every case runs in a fresh process, so that its compile time and peak memory are its own.
"""

import argparse
import fnmatch
import importlib
import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import Row, memory, output, peak_rate

TUNED = ["auto", "vace", "oraclead", "cyfa"]
METHODS = [(name, "default") for name in (*TUNED, "gdn", "kda", "knn", "pca", "random")]
METHODS += [(name, "paper") for name in ("vace", "oraclead", "cyfa", "knn")]
# These published networks are a hundred times slower, so their rows are divided by this.
FEWER_ROWS, LEAST_ROWS = {("vace", "paper"): 20, ("oraclead", "paper"): 20}, 500
SIZES = {
    "small": [(LEAST_ROWS, 1), (20_000, 38)],
    "large": [(5_000_000, 1), (1_000_000, 50), (100_000, 500)],
}
SUITES = ["small", "large", "formulas", "networks", "vace", "growth", "seeds", "stream", "file"]


def cases(suite: str, python: str | None, vace: list[str]) -> Iterator[list[Any]]:
    """Each is the name of a function and its arguments."""
    for interface in ("functions", "detector", "command_line") if suite in SIZES else ():
        for method, preset in METHODS:
            for rows, channels in SIZES[suite]:
                fewer = max(rows // FEWER_ROWS.get((method, preset), 1), LEAST_ROWS)
                yield [f"own_cases.{interface}", method, preset, fewer, channels]
    others: dict[str, list[list[Any]]] = {
        "formulas": [
            ["peer_cases.formulas"],
            *(["peer_cases.measures", n, python] for n in (25_000, 230_000)),
        ],
        "networks": [["peer_cases.oraclead", 38, python], ["peer_cases.cyfa", 32, python]],
        "vace": [["peer_cases.vace", path, vace[0], python] for path in vace[1:]],
        "growth": [["own_cases.growth", method, 100_000, 10] for method in TUNED],
        "seeds": [["own_cases.seeds", method] for method in TUNED],
        "stream": [["own_cases.stream", method, 1_000_000] for method in TUNED],
        "file": [["own_cases.big_file", 2_450_000, 38]],
    }
    yield from others.get(suite, [])


def run_here(name: str, *arguments: Any) -> None:
    if name == "peak":
        import jax

        print(json.dumps([peak_rate(), jax.devices()[0].device_kind, jax.__version__]))
        return
    module, function = name.split(".")
    for row in getattr(importlib.import_module(module), function)(*arguments):
        print(json.dumps({"GB": memory()} | row))


def run_apart(case: list[Any]) -> list[Any]:
    # A GPU is shared with the peers and commands that a case starts.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    printed = output([sys.executable, __file__, "--case", json.dumps(case)], environment)
    return [json.loads(line) for line in printed.splitlines()]


def line(title: str, row: Row, peak: float) -> str:
    ratio = row["peer"] / row["run"] if "peer" in row else None
    share = 100 * row["flop"] / row["run"] / peak if row.get("flop") else None
    values = row.get("compile"), row["run"], row["GB"], row.get("peer"), ratio, share
    cells = ["" if x is None or x != x else f"{x:.3g}" if x < 1000 else f"{x:.0f}" for x in values]
    return "| " + " | ".join([f"{title} {row.get('part', '')}", *cells, row.get("note", "")]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", default=SUITES, help=", ".join(SUITES))
    parser.add_argument("--only", default="*", help="A pattern for the cases' names.")
    parser.add_argument("--peer-python", help="An interpreter that has PyTorch and TSB-AD.")
    parser.add_argument(
        "--vace", nargs="+", default=[], help="The authors' code, then TSB-AD files."
    )
    parser.add_argument("--case", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.case:
        return run_here(*json.loads(given.case))
    if set(given.suites) - set(SUITES) or (given.vace and not given.peer_python):
        parser.error(f"Choose suites from {SUITES}; --vace needs --peer-python.")
    ((peak, device, version),), ratios = run_apart(["peak"]), dict[str, list[float]]()
    print(f"{device}, JAX {version}: matrix products reach {peak / 1e9:.0f} GFLOP/s.\n")
    print("| Case | Compile, s | Run, s | Peak GB | Peer, s | Ratio | % of peak | |")
    print("|---" * 8 + "|")
    vace = [str(Path(path).resolve()) for path in given.vace]
    for case in (c for suite in given.suites for c in cases(suite, given.peer_python, vace)):
        hidden = given.peer_python, *vace[:1]
        shown = [Path(str(x)).name[:12] for x in case[1:] if x not in hidden]
        title = " ".join([case[0].split(".")[1], *shown])
        for row in run_apart(case) if fnmatch.fnmatch(title, given.only) else []:
            print(line(title, row, peak), flush=True)
            if case[0] == "peer_cases.vace":
                ratios.setdefault(row["part"], []).append(row["peer"] / row["run"])
    for part, own in ratios.items():
        print(f"\n{part}, geometric mean: {statistics.geometric_mean(own):.3g}x", end="")
    return print()


if __name__ == "__main__":
    main()
