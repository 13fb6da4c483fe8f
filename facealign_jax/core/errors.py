"""The error that users can act on."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Result = TypeVar("Result")


class InputError(ValueError):
    """A file, flag or setting is wrong. The message is one line that names it and the cause."""


def describe(error: Exception) -> str:
    """The error in one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())


def attempt(function: Callable[..., Result], *arguments: object) -> Result | InputError:
    """The result, or the error as a value, so that one bad input doesn't stop the rest."""
    try:
        return function(*arguments)
    except InputError as error:
        # A new one, since the traceback of the old would keep every local, such as a photo's pixels.
        return InputError(str(error))


def raise_first(results: Iterable[Result | InputError]) -> list[Result]:
    """The results, if none of them is an error."""
    good = []
    for result in results:
        if isinstance(result, InputError):
            raise result
        good.append(result)
    return good
