"""The `tsad` command. JAX is imported only once a command runs, so help is instant."""

import atexit
import gc
import importlib
import logging
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tsad_jax import DEFAULT_METHOD
from tsad_jax import options as o

_PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(
    help="Find anomalies in multivariate time series, and the channels to blame.",
    add_completion=False,
    pretty_exceptions_enable=False,
    **_PLAIN,
)
data_app = typer.Typer(help="Public data sets.", **_PLAIN)
app.add_typer(data_app, name="data")


@app.command()
def demo(out: o.Out = Path("tsad-demo")) -> None:
    """Find three faults in a synthetic pump, and draw them."""
    _load("commands").demo(out)


@app.command()
@o.sharing(fitting=o.fitting, reader=o.reading)
def detect(
    data: o.Data,
    out: o.Out,
    train: Annotated[
        list[Path] | None, Option(help="Normal rows; repeat for several runs.")
    ] = None,
    train_rows: o.TrainRows = None,
    validation: o.Validation = None,
    report: o.Report = True,
    **shared: Any,
) -> None:
    """Learn from normal rows, then find the events in DATA."""
    given = data, train or [], train_rows, validation, out, report
    _load("commands").detect(shared["fitting"], shared["reader"], *given)


@app.command()
@o.sharing(fitting=o.fitting, reader=o.reading)
def fit(
    train: Annotated[list[Path], Argument(help="Files of normal rows, or a folder of machines.")],
    out: Annotated[Path, Option(help="The folder for the model.")],
    train_rows: o.TrainRows = None,
    validation: o.Validation = None,
    **shared: Any,
) -> None:
    """Learn from the normal rows in TRAIN, and save the model."""
    _load("commands").fit(shared["fitting"], shared["reader"], train, train_rows, validation, out)


@app.command()
@o.sharing(rules=o.alarm_rules, reader=o.reading)
def score(model: o.Model, data: o.Data, out: o.Out, report: o.Report = True, **shared: Any) -> None:
    """Find the events in DATA with a saved model."""
    _load("commands").score(model, shared["reader"], data, shared["rules"], out, report)


@app.command()
@o.sharing(rules=o.alarm_rules, reader=o.reading)
def watch(
    model: o.Model,
    state: Annotated[
        Path | None, Option(help="A file to keep the stream in, and to go on from.")
    ] = None,
    **shared: Any,
) -> None:
    """Score rows from standard input as they come; write JSON lines."""
    _load("commands").watch(model, shared["reader"], shared["rules"], state)


@app.command()
def export(model: o.Model, out: Annotated[Path, Option(help="The file to write.")]) -> None:
    """Write a model as a jax.export artefact that runs without this package."""
    _load("commands").export(model, out)


@app.command()
def evaluate(
    scores: Annotated[Path, Argument(help="A scores.csv, or one column of scores.")],
    labels: Annotated[Path, Option(help="A file with a label column, or labels alone.")],
    window: Annotated[
        int | None, Option(min=0, help="The VUS window. By default, the first channel's period.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Judge alarms above this, not those of the alarm column.")
    ] = None,
    encoding: o.Encoding = None,
) -> None:
    """Measure scores against labels."""
    _load("research").evaluate(scores, labels, window, threshold, encoding)


@app.command()
@o.sharing(runner=o.running)
def bench(
    data_dir: Annotated[Path, Argument(help="A folder of TSB-AD, SMD, SKAB, PSM or SWaT data.")],
    method: Annotated[str, Option(help="Methods, separated by commas.")] = DEFAULT_METHOD,
    preset: o.Preset = "default",
    seeds: Annotated[int, Option(min=1, help="Run seeds 0 to N - 1.")] = 1,
    settings: o.Settings = None,
    false_alarm_rate: o.Rate = None,
    sigmas: o.Sigmas = None,
    protocol: Annotated[
        str, Option(help="all-rows, or test-only to score only the rows after training.")
    ] = "all-rows",
    files: o.Files = None,
    **shared: Any,
) -> None:
    """Measure methods on labelled data. Run it again to resume."""
    own: Any = {"preset": preset, "settings": o.parse_settings(settings), "sigmas": sigmas}
    given = shared["runner"](protocol=protocol), data_dir, files, seeds, o.split(method)
    _load("research").bench(*given, false_alarm_rate=false_alarm_rate, **own)


@app.command()
@o.sharing(runner=o.running)
def study(
    file: Annotated[Path, Argument(help="A TOML file of settings to cross.")],
    data: Annotated[list[Path], Option(help="A folder of labelled data; repeatable.")],
    seeds: Annotated[int | None, Option(min=1, help="In place of the study's own.")] = None,
    settings: o.Settings = None,
    files: o.Files = None,
    published: Annotated[
        Path | None, Option(help="A CSV file of others' figures per file, for the first metric.")
    ] = None,
    **shared: Any,
) -> None:
    """Run a study and write its tables and plots. Run it again to resume."""
    given = file, data, files, seeds, o.parse_settings(settings), published
    _load("research").study(shared["runner"](), *given)


@data_app.command()
def get(
    name: Annotated[str, Argument(help="tsb-ad-m, smd, psm, skab, swat or synthetic.")],
    out: Annotated[Path, Option(help="The data set gets a folder in this one.")] = Path("data"),
) -> None:
    """Download a data set from its publishers."""
    _load("results").check_writable(out)
    with _load("terminal").stage(f"Getting {name}") as progress:
        folder = _load("downloads").get(name, out, progress)
    print(f"The data is in {folder}.")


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


def _load(module: str) -> Any:
    importlib.import_module("tsad_jax.cache").reuse_compiled_code()
    return importlib.import_module(f"tsad_jax.{module}")
