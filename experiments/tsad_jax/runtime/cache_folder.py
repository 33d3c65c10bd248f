"""A folder of cache entries that heals, keeps to a size, and serves many processes at once."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from tsad_common.files import write_whole

_HASH_BYTES = 32
_INSIDE = "tsad-programs"
_HASH = "[0-9a-f]{64}"


def default_folder() -> str:
    """Where the cache is, unless the user names another place."""
    return platformdirs.user_cache_dir("tsad-jax")


class CacheFolder:
    """Bytes by key, in at most `max_size` bytes, or in any number if that is negative.

    It takes no lock: an entry appears in one step, and one that is gone or damaged is only a miss.
    A folder that cannot be written costs time, and is no error.
    """

    def __init__(self, path: str, *, max_size: int) -> None:
        self._path, self._max_size = Path(path), max_size

    def get(self, key: str) -> bytes | None:
        """What was put under `key`, if it is still there and whole."""
        try:
            content = (path := self._entry(key)).read_bytes()
        except OSError:
            return None
        digest, value = content[:_HASH_BYTES], content[_HASH_BYTES:]
        if hashlib.sha256(value).digest() != digest:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # `trim` goes by this
        return value

    def put(self, key: str, value: bytes) -> None:
        """Keep `value`, in place of anything that `key` had."""
        if 0 <= self._max_size < _HASH_BYTES + len(value):
            return
        with contextlib.suppress(OSError):
            (path := self._entry(key)).parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, hashlib.sha256(value).digest() + value)
        self.trim()

    def trim(self) -> None:
        """Delete the entries that have gone unused for longest, until the rest fit."""
        if self._max_size < 0:
            return
        total = 0
        for _, size, path in sorted(self._entries(), reverse=True):
            if (total := total + size) > self._max_size:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _entry(self, key: str) -> Path:
        return self._path / _INSIDE / hashlib.sha256(key.encode()).hexdigest()

    def _entries(self) -> Iterator[tuple[int, int, Path]]:
        """The last use, size and path of each file that this or an earlier version wrote."""
        # In a folder that the user named, JAX may also keep entries for other programs.
        program = ".+" if self._path == Path(default_folder()) else "jit_call"
        names = {
            _INSIDE: rf"{_HASH}|\.{_HASH}\..+",  # the second is left by a writer that was killed
            "traced": _HASH,
            ".": f"{program}-{_HASH}-(cache|atime)",
        }
        for inner, pattern in names.items():
            for path in (self._path / inner).glob("*"):
                if re.fullmatch(pattern, path.name):
                    with contextlib.suppress(OSError):  # another process has deleted it
                        status = path.stat()
                        yield status.st_mtime_ns, status.st_size, path
