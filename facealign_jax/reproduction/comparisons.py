"""Paired comparisons of two models' NMEs, which have a row for each training seed and a column for each face."""

from typing import NamedTuple

import numpy as np
import scipy.stats

CLAIM_COLUMNS = ("Claim", "NME", "Against", "Gain, % (95% interval)", "Each seed's gain", "Verdict")

_RESAMPLES = 2000


class Gain(NamedTuple):
    """By how many percent the mean error is lower, and its 95% paired bootstrap interval."""

    percent: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.percent:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired_gain(errors: np.ndarray, baseline: np.ndarray) -> Gain:
    """Resamples the faces, whose errors are first averaged over the seeds."""
    means = errors.mean(0), baseline.mean(0)
    found = scipy.stats.bootstrap(
        means, _gain, n_resamples=_RESAMPLES, paired=True, method="percentile", random_state=0
    )
    return Gain(float(_gain(*means)), *map(float, found.confidence_interval))


def claim(text: str, errors: np.ndarray, baseline: np.ndarray, at_least: float = 0) -> tuple[str, ...]:
    """Makes a table row that says whether `errors` gain `at_least` so many percent on `baseline`.

    Only the seeds that both have count. A verdict needs the interval and every seed on one side of that line.
    """
    errors, baseline = errors[: len(baseline)], baseline[: len(errors)]
    gain, by_seed = paired_gain(errors, baseline), _gain(errors, baseline)
    verdict = "undecided"
    if min(gain.low, *by_seed) > at_least:
        verdict = "reproduced"
    elif max(gain.high, *by_seed) < at_least:
        verdict = "not reproduced here"
    seeds = ", ".join(f"{own:+.1f}" for own in by_seed)
    return text, f"{errors.mean():.2f}", f"{baseline.mean():.2f}", str(gain), seeds, verdict


def final(errors: np.ndarray) -> np.ndarray:
    """Gives each seed's NME of each face after the last stage, from `Lab.errors`."""
    return np.nanmean(errors[:, :, -1], axis=-1)


def _gain(errors: np.ndarray, baseline: np.ndarray, axis: int = -1) -> np.ndarray:
    return 100 * (1 - errors.mean(axis) / baseline.mean(axis))
