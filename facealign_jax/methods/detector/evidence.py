"""From proposals to faces. The same functions serve NumPy arrays on the host and JAX arrays under `jit`.

A candidate's *evidence* is the logit of its score. Its proposal and each refinement add to it, and it becomes −∞
as soon as it is too low.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from facealign_jax.methods.model import Model

# Takes regions, which of them still matter, and whether to mirror their crops. Gives them corrected, and logits.
Reader = Callable[[Any, Any, bool], tuple[Any, Any]]

_PROPOSAL_WEIGHT, _REFINEMENT_WEIGHT, _LEAST = 1.2, 0.2, -1.0
# For each refinement, at how many quarter turns it reads a region, and whether mirrored.
_REFINEMENTS = ((4, False), (1, True), (1, False))
_QUARTER_TURNS = np.outer(np.arange(4), [0, 0, 0, np.pi / 2]).astype(np.float32)
# Few faces lie on their side or are tiny, and many false alarms do.
_SIDEWAYS, _TINY_PX = 0.43, 22
# The odds that a photo's only face needs, and how many clear faces count toward those of a doubtful one.
_LEAST_ODDS, _MOST_COMPANY = 1 / 3, 5
# A linear verifier knows nothing that the detector doesn't, so this stands in for its confidence.
_NO_OPINION = 0.002


def proposal_evidence(logits: Any) -> Any:
    return _surviving(_PROPOSAL_WEIGHT * logits)


def refine_all(read: Reader, regions: Any, evidence: Any) -> tuple[Any, Any]:
    """Moves each of the `[candidates, 4]` regions to its face, and adds to its evidence."""
    numpy = regions.__array_namespace__()
    for turns, mirrored in _REFINEMENTS:
        tried = (regions[:, None] + _QUARTER_TURNS[None, :turns]).reshape(-1, 4)
        corrected, logits = read(tried, numpy.repeat(evidence > _LEAST, turns), mirrored)
        best_turns = (logits + numpy.cos(tried[:, 3])).reshape(-1, turns).argmax(1)
        best = turns * numpy.arange(len(regions)) + best_turns
        regions, tilt = corrected[best], 1 - numpy.cos(corrected[best, 3])
        evidence = _surviving(evidence + _REFINEMENT_WEIGHT * logits[best] - _SIDEWAYS * tilt)
    return regions, evidence


def doubting_tiny(regions: Any, evidence: Any) -> Any:
    """Lowers the evidence of the regions that are tiny in the pyramid's first level."""
    shares = regions[:, 2].clip(max=_TINY_PX) / _TINY_PX
    return _surviving(evidence + 2 * regions.__array_namespace__().log(shares))


def are_faces(model: Model, scores: Any, confidences: Any) -> Any:
    """Weighs the scores of one photo's detections with their alignments' confidences.

    Hidden and blurred faces are mostly in crowds, so each clear face raises the odds of the others.
    """
    confidences = confidences if model.verifier is None else _NO_OPINION
    weight, needed = scores * ((confidences + 1e-4) / (1.01 - confidences)) ** 0.5, _LEAST_ODDS * (1 - scores)
    return weight * (1 + (weight > needed).sum().clip(max=_MOST_COMPANY)) > needed


def _surviving(evidence: Any) -> Any:
    return evidence.__array_namespace__().where(evidence > _LEAST, evidence, -np.inf)
