"""Cross-fitting: each fold of the training faces moves on by a model that was fitted without it.

A regressor does far better on its own training faces than on new ones. Moved by it, they would teach the next
stage that little is left to correct. With a single fold the full model moves them, as in the papers.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax

Fitted = TypeVar("Fitted")
Part = TypeVar("Part")
Other = TypeVar("Other")


class CrossFitted(NamedTuple, Generic[Fitted]):
    """The model of all the folds, and for each fold the one that moves it."""

    full: Fitted
    out_of_fold: tuple[Fitted, ...]

    def map(self, function: Callable[[Fitted], Other]) -> "CrossFitted[Other]":
        return CrossFitted(function(self.full), tuple(map(function, self.out_of_fold)))


def cross_fit(fit: Callable[[list[Part]], Fitted], parts: list[Part]) -> CrossFitted[Fitted]:
    """Applies a plain fit to all the folds' parts, which are their rows or their sums, and to all but each."""
    full = fit(parts)
    if len(parts) == 1:
        return CrossFitted(full, (full,))
    return CrossFitted(full, tuple(fit(parts[:i] + parts[i + 1 :]) for i in range(len(parts))))


@jax.jit
def add_up(statistics: Sequence[Part]) -> Part:
    return jax.tree.map(lambda *leaves: sum(leaves[1:], leaves[0]), *statistics)
