"""Paired comparisons of two models' errors on the same faces."""

from typing import NamedTuple

import numpy as np

CLAIM_COLUMNS = ("Claim", "Error", "Against", "Gain, % (95% interval)", "Verdict")

_RESAMPLES = 2000


class Gain(NamedTuple):
    """By how many percent the mean error is lower, and its 95% paired bootstrap interval."""

    percent: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.percent:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired_gain(errors: np.ndarray, baseline: np.ndarray) -> Gain:
    faces = np.random.default_rng(0).integers(len(errors), size=(_RESAMPLES, len(errors)))
    low, high = np.percentile(100 * (1 - errors[faces].mean(1) / baseline[faces].mean(1)), [2.5, 97.5])
    return Gain(float(100 * (1 - errors.mean() / baseline.mean())), float(low), float(high))


def claim(text: str, errors: np.ndarray, baseline: np.ndarray, at_least: float = 0) -> tuple[str, ...]:
    """A table row that says whether `errors`, one a face, gain `at_least` so many percent on `baseline`."""
    gain = paired_gain(errors, baseline)
    verdict = "held" if gain.low > at_least else "did not hold" if gain.high < at_least else "not shown"
    return text, f"{errors.mean():.2f}", f"{baseline.mean():.2f}", str(gain), verdict


def final(errors: np.ndarray) -> np.ndarray:
    """Each face's error after the last stage, from `Lab.errors`."""
    return errors[:, -1].mean(1)
