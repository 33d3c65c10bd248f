"""Changing a folder of results as a whole: all its files and models, or none."""

import contextlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tsad_common import checkpoint
from tsad_common.errors import InputError
from tsad_common.files import (
    checksum,
    clear_scratch,
    require_folder,
    require_own,
    scratch_beside,
    scratches_beside,
    writing,
)
from tsad_common.storage.locks import locked
from tsad_common.storage.swaps import swap
from tsad_jax.outputs.records import RECORD, Record, is_ours

_LOCK = ".tsad-results.lock"
_STAGE = "tsad-results"


class Change(contextlib.AbstractContextManager["Change"]):
    """New results for the folder `out`. They wait in a hidden folder until `commit`.

    Attributes:
        machines: The folders in `out` that will hold the results of its machines, if that changes.
    """

    def __init__(self, out: Path, inputs: Iterable[Path | None] = ()) -> None:
        self.out, self._inputs = out, {path.resolve(): path for path in inputs if path}
        self.machines: list[str] | None = None
        self._files: dict[Path, Path | None] = {}
        self._models: dict[Path, Path] = {}
        self._stage: Path | None = None
        self._cleanup = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def claim(self, folder: Path, names: Iterable[str]) -> None:
        """Refuse, before any long work, to write `names` where an input or a user's file lies."""
        require_folder(folder)
        for path in (folder, *(folder / name for name in names)):
            if given := self._inputs.get(path.resolve()):
                raise InputError(f"The results would overwrite {given}. Choose another --out.")
            if path != folder:
                require_own(path, is_ours, "a file of results")

    def write(self, path: Path, writer: Callable[[Path], Any]) -> None:
        """Have `writer` make the file that is to lie at `path`."""
        self._files[path] = self._staged(path, writer)

    def save_model(self, folder: Path, save: Callable[[Path], Any]) -> None:
        """Have `save` make the model that is to lie in `folder`."""
        self._models[folder] = self._staged(folder, save)

    def drop(self, folder: Path, names: Iterable[str]) -> bool:
        """Remove those of the files `names` that are ours and not written anew. Say if any are."""
        paths = [path for name in names if (path := folder / name) not in self._files]
        stale = [path for path in paths if path.resolve() not in self._inputs and is_ours(path)]
        self._files |= dict.fromkeys(stale)
        return bool(stale)

    def commit(self) -> None:
        """Put everything in its place. If anything fails, all that was there before comes back."""
        with writing(self.out):
            self._open_stage()
        with locked(self.out / _LOCK):
            files = self._with_records()
            try:
                self._swap(files)
            finally:
                for path in files:
                    clear_scratch(path)
                for folder in {path.parent for path in files} - {self.out}:
                    _remove_if_empty(folder)

    def _swap(self, files: dict[Path, Path | None]) -> None:
        with contextlib.ExitStack() as models, contextlib.ExitStack() as undo:
            for path, staged in files.items():
                with writing(path):
                    path.parent.mkdir(exist_ok=True)
                    undo.callback(swap(staged, path))
            for folder, staged in self._models.items():
                models.enter_context(checkpoint.moved(staged, folder))
            undo.pop_all()

    def _with_records(self) -> dict[Path, Path | None]:
        """The files, after the records of their folders. Users may have been at them meanwhile."""
        records = {path.parent: Record.of(path.parent) for path in self._files}
        files = {}
        for path, staged in self._files.items():
            if staged:
                self.claim(path.parent, [path.name])
            elif not is_ours(path):
                continue
            files[path] = staged
            versions = [file for file in (staged, path) if file and file.exists()]
            records[path.parent].files[path.name] = sorted(set(map(checksum, versions)))
        if self.machines is not None:
            records[self.out].machines = self.machines
        return {
            folder / RECORD: self._staged(folder, record.write)
            for folder, record in records.items()
        } | files

    def _staged(self, target: Path, writer: Callable[[Path], Any]) -> Path:
        with writing(target):
            writer(place := scratch_beside(self._open_stage() / "new"))
        return place

    def _open_stage(self) -> Path:
        """A hidden folder that is locked for as long as its run lives."""
        if self._stage is None:
            if not self.out.exists():
                self._cleanup.callback(_remove_if_empty, self.out)
            with locked(self.out / _LOCK):
                for other in scratches_beside(self.out / _STAGE):
                    with contextlib.suppress(OSError):  # such as the timeout, if its run goes on
                        with locked(other / _LOCK, wait=False):
                            pass
                        shutil.rmtree(other)
                self._stage = scratch_beside(self.out / _STAGE)
                self._cleanup.callback(shutil.rmtree, self._stage, ignore_errors=True)
                self._cleanup.enter_context(locked(self._stage / _LOCK))
        return self._stage


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if {path.name for path in folder.iterdir()} <= {RECORD}:
            (folder / RECORD).unlink(missing_ok=True)
            folder.rmdir()
