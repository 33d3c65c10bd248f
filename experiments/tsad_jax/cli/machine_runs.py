"""Running a command for each machine, and changing the folder of their results as a whole."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tsad_common.errors import InputError, listed
from tsad_jax.cli.model_folders import folder_name
from tsad_jax.cli.terminal import console
from tsad_jax.findings import Findings
from tsad_jax.outputs.changes import Change
from tsad_jax.outputs.records import earlier_machines
from tsad_jax.reading.frames import ONE_SERIES
from tsad_jax.result_files import FILES, check_writable, write_events, write_results

_FAILURES_PRINTED = 10


def for_each(machines: Collection[str], work: Callable[[str], Any]) -> list[str]:
    """Say which machines failed, and why. One's mistake does not cost the others their results."""
    if list(machines) == [ONE_SERIES]:
        work(ONE_SERIES)
        return []
    failures = []
    for name in machines:
        console.print(f"Machine {name}")
        try:
            work(name)
        except InputError as error:
            failures.append(f"{name}: {error}")
    return failures


def raise_failures(failures: list[str], machines: Collection[str]) -> None:
    if failures:
        count = f"{len(failures)} of {len(machines)} machines have no result."
        raise InputError("\n".join([count, *failures[:_FAILURES_PRINTED]]))


class Results(Change):
    """The results of one run of `detect`, `score` or `demo`, for one series or many machines."""

    def __init__(self, out: Path, inputs: Iterable[Path | None] = ()) -> None:
        super().__init__(out, inputs)
        self._events: dict[str, pd.DataFrame] = {}
        self._reported = False
        check_writable(out)
        self.claim(out, FILES)

    def add(self, machine: str, found: Findings, title: str | None, model: Path | None) -> None:
        """Add a machine's results, with a report if it has a `title`, and its `model`."""
        if model is not None:  # first, since it may be refused
            self.save_model(model, found.model.save)
        write_results(self, self.out / folder_name(machine), found, title)
        self._events[machine], self._reported = found.event_table(), title is not None

    def gather(self, machines: Collection[str], work: Callable[[str], Any]) -> None:
        """Have `work` add each machine, and then commit. If all of them fail, nothing changes."""
        several = list(machines) != [ONE_SERIES]
        for name in machines if several else ():
            self.claim(self.out / folder_name(name), FILES)
        with self:
            failures = for_each(machines, work)
            if self._events:
                self._finish(machines, several)
        raise_failures(failures, machines)

    def _finish(self, machines: Collection[str], several: bool) -> None:
        if several:
            together = pd.concat(self._events, names=["machine"]).reset_index("machine")
            self.write(self.out / "events.csv", partial(write_events, together))
        done = {folder_name(name) for name in self._events}
        # Where case does not count, a name that has only changed its case is still one folder.
        wanted = {name.casefold(): name for name in map(folder_name, machines)}
        earlier = [
            name
            for name in earlier_machines(self.out)
            if not _same_folder(self.out / name, self.out / wanted.get(name.casefold(), "."))
        ]
        folders = sorted({ONE_SERIES, *wanted.values(), *earlier})
        # Whatever an earlier run wrote and this one did not would pass for new, so it goes.
        emptied = [name for name in folders if self.drop(self.out / name, FILES)]
        self.machines = sorted(done - {ONE_SERIES})
        self.commit()
        if gone := [name for name in emptied if name and name not in done]:
            console.print(f"Removed the earlier results of {listed(gone)}. No model was removed.")
        report = self.out / ("NAME" if several else "") / "report.html"
        print(f"Wrote {self.out}." + (f" Open {report} for the picture." if self._reported else ""))


def _same_folder(one: Path, other: Path) -> bool:
    return other.exists() and one.samefile(other)
