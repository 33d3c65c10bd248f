"""Writing files so that a failure leaves the old ones whole, and a user's own are never lost."""

import contextlib
import errno
import hashlib
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from tsad_common.errors import InputError
from tsad_common.storage.locks import locked

PathLike = str | os.PathLike[str]

# Windows cannot replace a file while a reader or a virus scanner has it open for a moment.
_PAUSES = (0.02, 0.1, 0.5) if sys.platform == "win32" else ()
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class WriteError(OSError):
    """The system refused a write. The message names the place, the cause and the cure."""

    def __str__(self) -> str:
        cure = "Choose another place."
        if self.errno in NO_ROOM:
            cure = "Free some space, or choose another disk."
        elif self.errno in (errno.EACCES, errno.EPERM):
            cure = "Close any program that has it open, and check its permissions."
        return f"Cannot write {self.filename}: {self.strerror}. {cure}"


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report any `OSError` of the block as a failure to write `path`, and not some scratch file."""
    try:
        yield
    except OSError as error:
        code = error.errno or (errno.EACCES if isinstance(error, PermissionError) else None)
        cause = os.strerror(error.errno) if error.errno else error.strerror or str(error)
        raise WriteError(code, cause, os.fspath(path)) from error


def scratch_beside(path: Path) -> Path:
    """An unused, hidden name in the folder of `path`."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")


def scratches_beside(path: Path) -> list[Path]:
    """All that has a name from `scratch_beside`."""
    name = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]{{32}}\.tmp")
    return [found for found in path.parent.glob(".*.tmp") if name.fullmatch(found.name)]


def clear_scratch(path: Path) -> None:
    """Remove the scratch files of `path`. Hold the lock that its writers take."""
    for scratch in scratches_beside(path):
        with contextlib.suppress(OSError):  # the next writer tries again
            scratch.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to. It replaces `path`, in one step, if the block succeeds."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        for pause in _PAUSES:
            with contextlib.suppress(PermissionError):
                scratch.replace(path)
                return
            time.sleep(pause)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace the file `path` in one step. Text is written as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def checksum(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_own(path: Path, is_ours: Callable[[Path], bool], kind: str) -> None:
    """Refuse to go on if anything lies at `path` but a file of which `is_ours` holds.

    Args:
        path: What is about to be replaced.
        is_ours: Judges a file by its content.
        kind: What the file should be, for the message, such as "an export".
    """
    if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
        raise InputError(
            f"{path} is not {kind} as tsad wrote it, so it will not be replaced. "
            "Move it away, or choose another place to write to."
        )


def require_folder(path: Path) -> None:
    """Refuse to go on if anything lies at `path` but a folder."""
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} is a file, but must be a folder. Move it, or write elsewhere.")


@contextlib.contextmanager
def replacing_own(path: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """`replacing`, for a file that the user named. `check` may refuse what lies there."""
    check(path)
    real = path.resolve()  # a link is the user's, and stays
    with writing(path), locked(real.with_name(f".{real.name}.lock")):
        clear_scratch(real)
        with replacing(real) as scratch:
            yield scratch
