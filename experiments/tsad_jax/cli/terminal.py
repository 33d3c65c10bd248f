"""What the command line shows while it works. Messages go to standard error."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 10

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def stage(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show `title` and yield a progress callback: a bar on a terminal, and lines in a log."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console, disable=not console.is_terminal)
    task, last_line = bar.add_task(title, total=None), time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal last_line
        bar.update(task, completed=done, total=total)
        if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.print(f"{title}: {done:,} of {total:,}")

    if bar.disable:
        console.print(title)
    with contextlib.nullcontext() if bar.disable else bar:
        yield update
        bar.update(task, completed=1, total=1)
