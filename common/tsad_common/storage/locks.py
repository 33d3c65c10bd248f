"""Taking turns at a folder, between threads, processes and hosts that share it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_TRIES = 10


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`, making its folder if need be. A holder that dies frees it.

    Raises:
        TimeoutError: If someone else holds it, and `wait` is false.
    """
    lock = FileLock(path, blocking=wait)
    for left in reversed(range(_TRIES)):
        try:
            lock.acquire()
            break
        except FileNotFoundError, FileExistsError:  # the last holder is removing the empty folder
            if not left:
                raise
    try:
        yield
    finally:
        # A file that stayed would shut out other accounts. Waiters notice that it has gone.
        with contextlib.suppress(OSError):  # on Windows, the release removes it
            path.unlink()
        lock.release()
