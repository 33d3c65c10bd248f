"""Keeping as much compiled code loaded as the process has memory mappings for.

Code for a CPU takes up to a few thousand mappings a program. Linux allows a process 65,530 by
default, and XLA crashes when they run out. So before anything is loaded, they are counted.
"""

import contextlib
import ctypes
import functools
import gc
import itertools
import platform
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

from tsad_jax.runtime.program_cache import has_disk_cache

# Shares of the limit. The rest is for what is being compiled, and for the user's own program.
_CROWDED, _ROOMY = 0.7, 0.65
_SPARED = 4  # the latest programs are those of the work in hand

_lock = threading.RLock()
_clock = itertools.count()
_last_used: weakref.WeakKeyDictionary[Executable, int] = weakref.WeakKeyDictionary()
_jit_holds_code = False


class Executable:
    """What `lower` gives, compiled with XLA's `options`, and loaded while there is room.

    Compiling goes on in the background, so that the next program can be traced meanwhile.
    """

    def __init__(self, lower: Callable[[], Lowered], options: dict[str, Any]) -> None:
        self._lower, self._options = lower, options
        self._packed: Callable[[], Compiled] | None = None
        self._can_pack = False
        self._code: Future[Compiled] | None = None
        self._started()

    @property
    def is_loaded(self) -> bool:
        """Whether `ready` would return at once."""
        return (code := self._code) is not None and code.done()

    def ready(self) -> Compiled:
        """The compiled function, loaded again if need be. Hold it for no longer than a call."""
        return self._started().result()

    def _started(self) -> Future[Compiled]:
        if (code := self._code) is None:
            _make_room()
            pool = ThreadPoolExecutor(1)
            if self._packed is None:
                lowered = self._lower()
                self.result_shapes = lowered.out_info
                code = pool.submit(self._compiled, lowered)
            else:
                code = pool.submit(self._packed)
            pool.shutdown(wait=False)
        with _lock:
            self._code, _last_used[self] = code, next(_clock)
        return code

    def _compiled(self, lowered: Lowered) -> Compiled:
        _return_freed_memory()
        code = lowered.compile(self._options)
        _return_freed_memory()
        # Code that XLA loaded from bytes is packed without its kernels, and then fails when it
        # runs. What may have come from the cache on disk must come from there again.
        self._can_pack = not has_disk_cache()
        return code

    def _unload(self) -> None:
        if self._packed is None and self._can_pack:
            # What cannot be packed, such as a user's callback to Python, is compiled again.
            with contextlib.suppress(Exception):
                self._packed = _packed(self.ready())
        self._code = None
        del _last_used[self]


def make_room_for_jit() -> None:
    """Call this before a jitted function runs by itself, since JAX keeps what that compiles."""
    global _jit_holds_code
    with _lock:
        _make_room()
        _jit_holds_code = True


def _return_freed_memory() -> None:
    """Compiling takes up to a gigabyte in small pieces, which glibc keeps once they are freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _packed(code: Compiled) -> Callable[[], Compiled]:
    """A way to load `code` from bytes, which take no mappings. It is far quicker than compiling."""
    content, given, results = serialize_executable.serialize(code)
    devices = code.runtime_executable().local_devices()  # type: ignore[union-attr]
    load = serialize_executable.deserialize_and_load
    return functools.partial(load, content, given, results, devices[0].client, devices)


def _make_room() -> None:
    with _lock:
        if _share_mapped() < _CROWDED:
            return
        if _jit_holds_code:
            _clear_jit()
        for executable in sorted(_last_used, key=_last_used.__getitem__)[:-_SPARED]:
            if _share_mapped() < _ROOMY:
                return
            if executable.is_loaded:
                executable._unload()
        if _share_mapped() >= _CROWDED:
            _clear_jit()


def _clear_jit() -> None:
    """This drops the user's jitted code too, so it is done only when it is likely to help."""
    global _jit_holds_code
    jax.clear_caches()
    gc.collect()
    _jit_holds_code = False


def _share_mapped() -> float:
    """How much of its limit on mappings the process has used. Only Linux has one."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text("ascii"))
        return Path("/proc/self/maps").read_bytes().count(b"\n") / limit
    except OSError:
        return 0.0
