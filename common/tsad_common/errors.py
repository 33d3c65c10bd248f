"""The errors that a user can mend. The command line prints them without a traceback."""


class InputError(ValueError):
    """Data, a setting or a file that cannot be used. The message names the cause and the cure."""


class FitError(InputError):
    """Training gave a model that must not be used."""


class NotFittedError(InputError, AttributeError):
    """There is no model yet. It is an `AttributeError` too, so that `hasattr` says no."""
