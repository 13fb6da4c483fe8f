"""The error that users can act on."""

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class InputError(ValueError):
    """A file, flag or setting is wrong. The message is one line that names it and the cause."""


def attempt(function: Callable[..., Result], *arguments: Any) -> Result | InputError:
    """The result, or the error as a value, so that one bad input doesn't stop the rest."""
    try:
        return function(*arguments)
    except InputError as error:
        return error
