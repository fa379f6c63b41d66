"""The errors, and their way through the C++ core."""

import threading


class Error(Exception):
    """When a collective call fails, every rank gets the same class with the same message."""

    rank: int | None = None
    """The rank on which a collective call failed, if the failure belongs to one."""

    on_every_rank: bool = False
    """If not, the other ranks may be waiting for this one."""


class UsageError(Error, ValueError):
    """The call makes no sense: a bad option, an object that cannot be stored, shards with a gap."""


class IoError(Error, OSError):
    """The system refused: no such file, no permission, no space, a failing disk."""


class DamagedError(Error):
    """The file is not what was written."""


class IncompatibleError(Error):
    """The file is whole but does not fit: other shapes, keys or world size, or a newer format."""


class CallbackError(Error):
    """Other code raised, such as a `state_dict`. On its rank, that exception is the cause."""


_passing = threading.local()


def for_core(error: BaseException) -> str:
    """The message of what a callback has raised."""
    if isinstance(error, Error):
        _passing.cause = error.__cause__
        return str(error)
    _passing.cause = error
    return f"{type(error).__name__}: {error}"


def from_core(kind: str, message: str, rank: int | None, on_every_rank: bool) -> BaseException:
    cause: BaseException | None = vars(_passing).pop("cause", None)
    if cause is not None and not isinstance(cause, Exception):
        return cause  # Ctrl-C or an exit, which no `except relight.Error` must swallow
    error: Error = globals()[kind](message)
    error.rank, error.on_every_rank = rank, on_every_rank
    if cause is not None:
        error.__cause__ = cause
    return error
