"""Keeping a fit's progress on disk, so that it can go on after a stop."""

import contextlib
import time
from pathlib import Path
from typing import Any

from tsad_common.checkpoint import digest, load, remove, write
from tsad_common.errors import InputError
from tsad_common.files import PathLike, require_folder
from tsad_common.training.loop import Loop

_NAME_LENGTH = 24


class Checkpoints:
    """Pass as the `progress` of a `fit` to keep its run and its curves in a folder.

    A fit that finds them goes on from there, and ends as if it had never stopped. They are kept
    under a hash of the fit's key, data, settings and code, so no other fit takes or replaces them.
    The fit must not be under `jit` or `vmap`.

    Args:
        path: The folder.
        key: A random key, to go into that hash too.
        identity: Any text, to go into it too.
        seconds: The time from one save to the next.
    """

    def __init__(
        self, path: PathLike, key: Any = None, identity: str = "", seconds: float = 60.0
    ) -> None:
        self.path, self.key, self.identity, self.seconds = Path(path), key, identity, seconds
        self._own: Path | None = None
        self._last = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        """The fit calls this for each step. A subclass may show the progress."""

    def resume(self, loop: Loop, program: str, inputs: Any) -> Loop:
        """What was kept of the fit that runs `program` on `inputs` from `loop`; else `loop`."""
        require_folder(self.path)
        name = digest((loop, inputs, self.key), [program, self.identity])
        self._own, self._last = self.path / name[:_NAME_LENGTH], time.monotonic()
        try:
            return load(self._own, like=loop)
        except InputError:
            return loop

    def keep(self, loop: Loop) -> None:
        """Save `loop`, if that is due."""
        if self._own and time.monotonic() - self._last >= self.seconds:
            write(self._own, loop)
            self._last = time.monotonic()

    def discard(self) -> None:
        """Remove what the last fit kept, and the folder too if that leaves it empty."""
        if self._own:
            remove(self._own)
            with contextlib.suppress(OSError):
                self.path.rmdir()
