"""Choosing between the forms of a computation: by the platform that is lowered for, or plain."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax

# `jit` traces again when either of these changes.
_plain = jax.make_user_context(False)
_platform = jax.make_user_context(None)


def plain_kernels() -> contextlib.AbstractContextManager[None]:
    """Within this context, every network is computed by its plain formulas.

    The fast kernels have hand-written backward passes, and are for float32. The plain forms give
    the same values more slowly, and work with `jax.jvp`, `jax.hessian` and bfloat16.

    Examples:
        >>> with plain_kernels():
        ...     is_plain()
        True
    """
    return _plain(True)


def is_plain() -> bool:
    """Whether `plain_kernels` is in force."""
    return _plain.value


@contextlib.contextmanager
def only_for(platform: str) -> Iterator[None]:
    """Promise that what is traced here runs on `platform`, which spares tracing the other forms."""
    with _platform(platform):
        yield


def by_platform(cpu: Callable[..., Any], other: Callable[..., Any], *arguments: Any) -> Any:
    """`cpu(*arguments)` in code that is lowered for a CPU, and else `other(*arguments)`."""
    if _platform.value is None:
        return lax.platform_dependent(*arguments, cpu=cpu, default=other)
    return (cpu if _platform.value == "cpu" else other)(*arguments)


def per_platform(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, traced once for a CPU and once for the others.

    Around a gradient this is far quicker than differentiating each choice inside it.
    """
    return by_platform(only_for("cpu")(function), only_for("accelerator")(function), *arguments)


def kernel_or_plain(kernel: Callable[..., Any], plain: Callable[..., Any], *arguments: Any) -> Any:
    """`kernel(*arguments)` on a CPU; `plain` on an accelerator, and under `plain_kernels`."""
    return plain(*arguments) if is_plain() else by_platform(kernel, plain, *arguments)


def default_platform() -> str:
    """Where a program runs that the host starts now. Traced code must not ask."""
    chosen = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(chosen, "platform", chosen)


def quick_compiling() -> dict[str, Any]:
    """XLA options that shorten compiling for a CPU, but can slow recurrent networks."""
    level = "xla_backend_optimization_level"
    chosen = level in os.environ.get("XLA_FLAGS", "")  # the user's choice stands
    return {} if chosen or default_platform() != "cpu" else {level: 1}
