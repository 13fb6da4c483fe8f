"""Paired comparisons of two models' errors on the same faces."""

from typing import NamedTuple

import numpy as np
import scipy.stats

CLAIM_COLUMNS = ("Claim", "NME", "Against", "Gain, % (95% interval)", "Verdict")

_RESAMPLES = 2000


class Gain(NamedTuple):
    """By how many percent the mean error is lower, and its 95% paired bootstrap interval."""

    percent: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.percent:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired_gain(errors: np.ndarray, baseline: np.ndarray) -> Gain:
    def gain(errors: np.ndarray, baseline: np.ndarray, axis: int = -1) -> np.ndarray:
        return 100 * (1 - errors.mean(axis) / baseline.mean(axis))

    found = scipy.stats.bootstrap(
        (errors, baseline), gain, n_resamples=_RESAMPLES, paired=True, method="percentile", random_state=0
    )
    return Gain(float(gain(errors, baseline)), *map(float, found.confidence_interval))


def claim(text: str, errors: np.ndarray, baseline: np.ndarray, at_least: float = 0) -> tuple[str, ...]:
    """A table row that says whether `errors`, one a face, gain `at_least` so many percent on `baseline`."""
    gain = paired_gain(errors, baseline)
    verdict = "held" if gain.low > at_least else "did not hold" if gain.high < at_least else "not shown"
    return text, f"{errors.mean():.2f}", f"{baseline.mean():.2f}", str(gain), verdict


def final(errors: np.ndarray) -> np.ndarray:
    """Each face's error after the last stage, from `Lab.errors`."""
    return errors[:, -1].mean(1)
