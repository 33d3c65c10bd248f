"""The `tsad` command. JAX is imported only once a command runs, so help is instant."""

import atexit
import gc
import logging
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Find anomalies in multivariate time series, and the channels to blame.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(help="A CSV file, plain or compressed.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Method = Annotated[str, Option(help="The method: vace or oraclead.")]
Preset = Annotated[str, Option(help="default, or paper for the method as published.")]
Seed = Annotated[int, Option(help="The same seed and data give the same result.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]
TrainRows = Annotated[
    int | None,
    Option(min=1, help="Train on the first N rows. A name like *_tr_500_* gives N by itself."),
]
Report = Annotated[bool, Option(help="Write report.html.")]
Encoding = Annotated[str, Option(help="The text encoding, such as utf-16 or cp1252.")]
_UTF8 = "utf-8-sig"


@app.command()
def demo(out: Out = Path("tsad-demo")) -> None:
    """Find three faults in a synthetic pump, and draw them."""
    _commands().demo(out)


@app.command()
def detect(
    data: Data,
    out: Out,
    train: Annotated[Path | None, Option(help="A file of normal rows.")] = None,
    train_rows: TrainRows = None,
    method: Method = "vace",
    preset: Preset = "default",
    seed: Seed = 0,
    settings: Settings = None,
    report: Report = True,
    encoding: Encoding = _UTF8,
) -> None:
    """Learn from normal rows, then find the events in DATA."""
    detector = _detector(method, preset, seed, settings)
    _commands().detect(detector, data, train, train_rows, out, report, encoding)


@app.command()
def fit(
    train: Data,
    out: Annotated[Path, Option(help="The folder for the model.")],
    train_rows: TrainRows = None,
    method: Method = "vace",
    preset: Preset = "default",
    seed: Seed = 0,
    settings: Settings = None,
    encoding: Encoding = _UTF8,
) -> None:
    """Learn from the normal rows in TRAIN, and save the model."""
    _commands().fit(_detector(method, preset, seed, settings), train, train_rows, out, encoding)


@app.command()
def score(
    model: Annotated[Path, Argument(help="A model folder.")],
    data: Data,
    out: Out,
    report: Report = True,
    encoding: Encoding = _UTF8,
) -> None:
    """Find the events in DATA with a saved model."""
    _commands().score(model, data, out, report, encoding)


@app.command()
def evaluate(
    scores: Annotated[Path, Argument(help="A scores.csv, or one column of scores.")],
    labels: Annotated[Path, Option(help="A file with a label column, or labels alone.")],
    window: Annotated[
        int | None, Option(min=0, help="The VUS window. By default, the first channel's period.")
    ] = None,
    encoding: Encoding = _UTF8,
) -> None:
    """Measure scores against labels."""
    _commands().evaluate(scores, labels, window, encoding)


@app.command()
def bench(
    data_dir: Annotated[Path, Argument(help="A folder of TSB-AD files, or in the layout of SMD.")],
    out: Out,
    method: Annotated[str, Option(help="Methods, separated by commas.")] = "vace",
    preset: Preset = "default",
    seeds: Annotated[int, Option(min=1, help="Run seeds 0 to N - 1.")] = 1,
    settings: Settings = None,
    protocol: Annotated[
        str, Option(help="all-rows, or test-only to score only the rows after training.")
    ] = "all-rows",
    files: Annotated[
        Path | None, Option(help="A CSV file whose first column names the series to run.")
    ] = None,
) -> None:
    """Measure methods on labelled data. Run it again to resume."""
    commands = _commands()
    methods, changes = (
        [name.strip() for name in method.split(",")],
        commands.parse_settings(settings),
    )
    commands.bench(data_dir, files, methods, out, preset, changes, seeds, protocol)


def main() -> None:
    """Run a command. A user's mistake ends in one message and exit status 2."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what we report ourselves
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    atexit.register(gc.freeze)  # spares the half second that collecting JAX's objects takes at exit
    try:
        app()
    except (ValueError, OSError) as error:
        from tsad_common.errors import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _commands() -> ModuleType:
    from tsad_jax import commands

    commands.reuse_compiled_code()
    return commands


def _detector(method: str, preset: str, seed: int, settings: list[str] | None) -> Any:
    from tsad_jax.detector import Detector

    return Detector(method, preset, seed, _commands().parse_settings(settings))
