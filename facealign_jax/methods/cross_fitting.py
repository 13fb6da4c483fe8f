"""Cross-fitting: training faces move on by stand-ins that were fitted without them.

A regressor does far better on its own training faces than on new ones. Moved by it, they would teach the next
stage that little is left to correct. With a single fold there are no stand-ins, which is what the papers do.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from facealign_jax.methods.regression import pair_moments
from facealign_jax.methods.samples import Folds, add_up
from facealign_jax.pytrees import record
from facealign_jax.solvers.moments import Moments

Fitted = TypeVar("Fitted")
Other = TypeVar("Other")


@record
class CrossFitted(Generic[Fitted]):
    """What was fitted on all the folds, and what moves each fold in its place."""

    whole: Fitted
    stand_ins: tuple[Fitted, ...]

    def map(self, function: Callable[[Fitted], Other]) -> "CrossFitted[Other]":
        return CrossFitted(function(self.whole), tuple(map(function, self.stand_ins)))


def cross_fit(
    fit: Callable[[Folds, Moments], Fitted], pairs: Folds, robustness: float
) -> CrossFitted[Fitted]:
    """Calls `fit` with all the pairs and their moments, and then without each fold."""
    sums = [group.sum(pair_moments, robustness) for group in pairs.groups]
    whole = fit(pairs, add_up(sums))
    if len(sums) == 1:
        return CrossFitted(whole, (whole,))
    return CrossFitted(
        whole, tuple(fit(pairs.without(i), add_up(sums[:i] + sums[i + 1 :])) for i in range(len(sums)))
    )
