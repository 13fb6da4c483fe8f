"""A trained detector, and the way from its proposals to faces, under `jit` or with NumPy's arrays on the host.

A candidate's *evidence* is the logit of its score. Its proposal and each refinement add to it, and it becomes −∞
as soon as it is too low.
"""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from facealign_jax.core.geometry.boxes import on_same_face
from facealign_jax.core.geometry.crops import as_array_image, average_pool, over_white
from facealign_jax.core.geometry.similarity import AnyArray, Scalar
from facealign_jax.core.layers import key_stream
from facealign_jax.core.platforms import auto_sharded
from facealign_jax.core.pytrees import loadable, static
from facealign_jax.detector.networks import (
    Pixels,
    ProposalNetwork,
    RefinementNetwork,
    Region,
    moved,
    upright_boxes,
    upright_crop,
)
from facealign_jax.detector.pyramid import ImagePyramid, worth_refining

MIN_FACE = 0.02
# A photo is shrunk no further than leaves the smallest face this many pixels.
MIN_FACE_PX = 16
# A face has proposals on several levels, and clutter has some too.
_PROPOSALS_A_SLOT = 4

# Takes regions, which of them still matter, and whether to mirror their crops. Gives them corrected, and logits.
Reader = Callable[[AnyArray, AnyArray, bool], tuple[AnyArray, AnyArray]]

# What each network's logit adds to the evidence, and the evidence at which a candidate is dropped.
_PROPOSAL_WEIGHT, _REFINEMENT_WEIGHT, _LEAST = 1.2, 0.2, -1.0
# For each refinement, at how many quarter turns it reads a region, and whether mirrored.
_REFINEMENTS = ((4, False), (1, True), (1, False))
_QUARTER_TURNS = np.outer(np.arange(4), [0, 0, 0, np.pi / 2]).astype(np.float32)
# Few faces lie on their side or are tiny, and many false alarms do.
_SIDEWAYS, _TINY_PX = 0.43, 22
# The odds that a photo's only face needs, and how many clear faces count toward those of a doubtful one.
_LEAST_ODDS, _MOST_COMPANY = 1 / 3, 5
# These keep an aligner from being quite sure either way, and the last stands in for one that has no opinion.
_LEAST_BELIEF, _LEAST_DOUBT, _NO_OPINION = 1e-4, 0.01, 0.002


@loadable
class Detector:
    """A pytree of everything that `detect` needs."""

    config_json: str = static()
    proposal: ProposalNetwork
    refinement: RefinementNetwork

    @classmethod
    def random(cls, config: ConfigDict) -> "Detector":
        """Draws the weights that training starts from."""
        keys = key_stream(jax.random.key(config.seed))
        return cls(
            config.to_json(sort_keys=True),
            ProposalNetwork.random(keys, config.proposal_channels),
            RefinementNetwork.random(keys, config.refinement_channels),
        )

    @property
    def config(self) -> dict[str, Any]:
        """The config that the detector was trained with."""
        return json.loads(self.config_json)

    def refine(self, crop: Pixels, region: Region, mirrored: ArrayLike) -> tuple[Region, Scalar]:
        """Reads a region's crop, and gives the face's region and the logit that there is one."""
        logit, offset = self.refinement(jnp.where(mirrored, crop[:, ::-1], crop))
        offset = jnp.where(mirrored, offset * np.array([-1, 1, 1, -1], np.float32), offset)
        return moved(region, offset), logit

    def __repr__(self) -> str:
        return "Detector()"


class Detections(NamedTuple):
    """Faces, best first.

    Attributes:
        boxes: `(x0, y0, x1, y1)` of each face as if it were turned upright about the box's centre.
        rolls: In degrees, clockwise, from −180 to 180.
        scores: From 0 to 1.
    """

    boxes: Float[Array | np.ndarray, "faces 4"]
    rolls: Float[Array | np.ndarray, " faces"]
    scores: Float[Array | np.ndarray, " faces"]

    @classmethod
    def of(cls, regions: AnyArray, evidence: AnyArray) -> "Detections":
        """Converts NumPy or JAX arrays."""
        numpy = regions.__array_namespace__()
        rolls = (numpy.degrees(regions[:, 3]) + 180) % 360 - 180
        return cls(upright_boxes(regions), rolls, 1 / (1 + numpy.exp(-evidence)))


jax.export.register_namedtuple_serialization(Detections, serialized_name="facealign_jax.Detections")


def detect(
    detector: Detector, image: ArrayLike, max_faces: int = 4, min_face: float = MIN_FACE
) -> Detections:
    """Finds up to `max_faces` likely faces at any roll, before any aligner has judged them.

    Empty slots have a score of 0 and an empty box. Give a box to `predict` with its roll, and through
    `model.box_map(box, roll)` if the model has one.

    Args:
        detector: From `load("detector")`.
        image: As `predict` takes it.
        max_faces: The number of slots. It is static under `jit`.
        min_face: The smallest face to look for, as a share of the image's long side. It is static too.
    """
    if not isinstance(detector, Detector):
        raise TypeError(f'the detector must come from load("detector"), and not be {detector!r}')
    if max_faces < 1 or not 0 < min_face <= 1:
        raise ValueError(f"max_faces must be 1 or more and min_face in (0, 1], not {max_faces}, {min_face}")
    return _detect(max_faces, min_face, *jax.lax.stop_gradient((detector, as_array_image(image))))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _detect(max_faces: int, min_face: float, detector: Detector, image: Array) -> Detections:
    shrink = max(1, min(int(max(image.shape[:2]) * min_face / MIN_FACE_PX), *image.shape[:2]))

    @auto_sharded
    def search(detector: Detector, image: Array) -> Detections:
        regions, evidence = _candidates(detector, _as_rgb(image, shrink), _PROPOSALS_A_SLOT * (max_faces + 3))
        regions = regions.at[:, :3].multiply(shrink).at[:, :2].add((shrink - 1) / 2)
        evidence, order = jax.lax.top_k(evidence, len(evidence))
        boxes = upright_boxes(regions[order])
        # Each is compared with all better ones at once (Bolya et al., 2019), which needs no loop.
        is_duplicate = jnp.tril(jax.vmap(on_same_face, (None, 0))(boxes, boxes), -1).any(1)
        evidence, best = jax.lax.top_k(jnp.where(is_duplicate, -jnp.inf, evidence), max_faces)
        return Detections.of(jnp.where(evidence[:, None] > -jnp.inf, regions[order[best]], 0), evidence)

    return search(detector, image)


def _candidates(detector: Detector, image: Pixels, count: int) -> tuple[Array, Array]:
    """Refines the strongest proposals, and gives their regions in the image, and their evidence or −∞."""
    pyramid = ImagePyramid.of(*image.shape[:2])
    atlas, levels = pyramid.atlas(image), jnp.asarray(pyramid.cell_levels())
    proposals = detector.proposal(atlas)
    peaks = jnp.where(worth_refining(proposals.squares, levels), proposals.peaks(), -jnp.inf)
    logits, cells = jax.lax.top_k(jnp.pad(peaks.ravel(), (0, count), constant_values=-jnp.inf), count)
    cells = jnp.minimum(cells, peaks.size - 1)

    def read(regions: Array, _: Array, mirrored: bool) -> tuple[Array, Array]:
        crops = jax.vmap(upright_crop, (None, 0))(atlas, regions)
        return jax.vmap(detector.refine, (0, 0, None))(crops, regions, mirrored)

    regions, evidence = refine_all(read, proposals.regions().reshape(-1, 4)[cells], proposal_evidence(logits))
    regions = pyramid.to_image(regions, levels.ravel()[cells])
    return regions, doubting_tiny(regions, evidence)


def _as_rgb(image: Array, shrink: int) -> Pixels:
    """Shrinks the image by a whole factor, and scales its brightest value to 255."""
    planes = jnp.atleast_3d(over_white(image) if image.shape[2:] == (4,) else image).astype(jnp.float32)
    planes = jnp.nan_to_num(average_pool(planes, shrink), posinf=0, neginf=0)
    planes -= jnp.minimum(planes.min(), 0)
    return jnp.broadcast_to(planes * (255 / jnp.maximum(planes.max(), 1e-20)), (*planes.shape[:2], 3))


def proposal_evidence(logits: AnyArray) -> AnyArray:
    return _surviving(_PROPOSAL_WEIGHT * logits)


def refine_all(read: Reader[AnyArray], regions: AnyArray, evidence: AnyArray) -> tuple[AnyArray, AnyArray]:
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


def doubting_tiny(regions: AnyArray, evidence: AnyArray) -> AnyArray:
    """Lowers the evidence of the regions that are tiny in the pyramid's first level."""
    shares = regions[:, 2].clip(max=_TINY_PX) / _TINY_PX
    return _surviving(evidence + 2 * regions.__array_namespace__().log(shares))


def are_faces(scores: AnyArray, confidences: AnyArray | None) -> AnyArray:
    """Decides which of one photo's detections are faces, by their scores and their alignments' confidences.

    The detector's odds, times the square root of the aligner's, must exceed `_LEAST_ODDS`. The root makes the
    aligner count half as much. Hidden and blurred faces are mostly in crowds, so each clear face raises the odds
    of the others.
    """
    confidence = _NO_OPINION if confidences is None else confidences
    aligners_odds = (confidence + _LEAST_BELIEF) / (1 + _LEAST_DOUBT - confidence)
    # The detector's odds are multiplied out, as a score may be 1.
    support, needed = scores * aligners_odds**0.5, _LEAST_ODDS * (1 - scores)
    company = (support > needed).sum().clip(max=_MOST_COMPANY)
    return support * (1 + company) > needed


def _surviving(evidence: AnyArray) -> AnyArray:
    return evidence.__array_namespace__().where(evidence > _LEAST, evidence, -np.inf)
