"""Replacing a file in a way that can be undone, so that several files can change together."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from tsad_common.files import replacing, scratch_beside


def swap(source: Path | None, target: Path) -> Callable[[], None]:
    """Move `source` over `target` in one step; with no `source`, take `target` away.

    Returns:
        A function that undoes this, and needs no free space. It does nothing once `clear_scratch`
            has removed the old file, or someone else has replaced the new one.
    """
    former, existed = scratch_beside(target), target.exists()
    if source is None:
        target.replace(former)
    else:
        if existed:
            try:
                former.hardlink_to(target)
            except OSError:  # not every file system has links
                shutil.copy2(target, former)
        with replacing(target) as scratch:
            shutil.move(source, scratch)  # the folder may be on another disk
    placed = _identity(target)

    def undo() -> None:
        with contextlib.suppress(FileNotFoundError):
            if _identity(target) == placed:
                former.replace(target) if existed else target.unlink()

    return undo


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns
