"""The errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Sequence


class InputError(ValueError):
    """Data, a setting or a file that cannot be used. The message names the cause and the cure."""


class FitError(InputError):
    """Training gave a model that must not be used."""


class NotFittedError(InputError, AttributeError):
    """There is no model yet. It is an `AttributeError` too, so that `hasattr` says no."""


def listed(items: Sequence[str], most: int = 8) -> str:
    """The first of `items`, for a message."""
    return ", ".join([*items[:most], "..."] if len(items) > most else items)
