"""The entry point. Typer parses the arguments into one of the `options`, and `run` acts on it."""

import atexit
import contextlib
import gc
import io
import logging
import os
import sys
import warnings
from typing import Any

import typer

from tsad_jax.cli import options

_MISTAKE = 2


def run(given: object) -> None:
    """Run the command whose options are `given`. Only now is JAX imported."""
    from tsad_jax.cli import detecting, measuring
    from tsad_jax.runtime.program_cache import reuse_compiled_code

    reuse_compiled_code()
    match given:
        case options.Demo():
            detecting.demo(given)
        case options.Detect():
            detecting.detect(given)
        case options.Fit():
            detecting.fit(given)
        case options.Score():
            detecting.score(given)
        case options.Watch():
            detecting.watch(given)
        case options.Accept():
            detecting.accept(given)
        case options.Threshold():
            detecting.threshold(given)
        case options.Export():
            detecting.export(given)
        case options.Evaluate():
            measuring.evaluate(given)
        case options.Bench():
            measuring.bench(given)
        case options.Study():
            measuring.study(given)
        case options.Get():
            measuring.get(given)
        case options.Devices():
            measuring.devices()
    print(end="", flush=True)  # a full disk must fail here, and not at exit


_PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(
    help="Find anomalies in multivariate time series, and the channels to blame.",
    add_completion=False,
    pretty_exceptions_enable=False,
    result_callback=run,
    **_PLAIN,
)
for command in options.COMMANDS:
    app.command()(command)
data_app = typer.Typer(help="Public data sets.", **_PLAIN)
data_app.command()(options.Get)
app.add_typer(data_app, name="data")


def main() -> None:
    """Run a command. A user's mistake ends in one message and exit status 2."""
    # JAX would take three quarters of a GPU's memory at once, and leave a second command none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what we report ourselves
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    atexit.register(gc.freeze)  # spares the half second that collecting JAX's objects takes at exit
    # A cache that cannot be written only costs time, and JAX would say so for every program.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, OSError) as error:
        from tsad_common.errors import InputError
        from tsad_common.files import NO_ROOM, WriteError

        if not isinstance(error, InputError | OSError):
            raise
        message = str(error)
        if getattr(error, "errno", None) in NO_ROOM and not isinstance(error, WriteError):
            message += ". Free some space for the output, and for temporary files in TMPDIR."
        print(f"Error: {message}", file=sys.stderr)
        _drop_unwritable_output()
        sys.exit(_MISTAKE)


def _drop_unwritable_output() -> None:
    """Python would try it again at exit, and report the same failure a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
