"""A trained detector, and the pure functions that find and align the faces in an image."""

import functools
import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.geometry.crops import as_array_image, average_pool, over_white
from facealign_jax.geometry.similarity import Scalar
from facealign_jax.layers import key_stream
from facealign_jax.methods.detector.evidence import are_faces, doubting_tiny, proposal_evidence, refine_all
from facealign_jax.methods.detector.networks import Pixels, ProposalNetwork, RefinementNetwork, upright_crop
from facealign_jax.methods.detector.pyramid import Pyramid, worth_refining
from facealign_jax.methods.detector.regions import Region, moved, on_same_face, upright_boxes
from facealign_jax.methods.model import Model, Prediction, predict
from facealign_jax.platforms import auto_sharded
from facealign_jax.pytrees import loadable, static

MIN_FACE = 0.02
# A photo is shrunk no further than leaves the smallest face this many pixels.
MIN_FACE_PX = 16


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
    def of(cls, regions: Any, evidence: Any) -> "Detections":
        """Converts NumPy or JAX arrays."""
        numpy = regions.__array_namespace__()
        rolls = (numpy.degrees(regions[:, 3]) + 180) % 360 - 180
        return cls(upright_boxes(regions), rolls, 1 / (1 + numpy.exp(-evidence)))


jax.export.register_namedtuple_serialization(Detections, serialized_name="facealign_jax.Detections")


def detect(
    detector: Detector, image: ArrayLike, max_faces: int = 4, min_face: float = MIN_FACE
) -> Detections:
    """Finds up to `max_faces` likely faces at any roll. Empty slots have a score of 0 and an empty box.

    Args:
        detector: From `load("detector")`.
        image: As `predict` takes it.
        max_faces: The number of slots. It is static under `jit`.
        min_face: The smallest face to look for, as a share of the image's long side. It is static too.
    """
    if not isinstance(detector, Detector):
        raise TypeError(f'the detector must come from load("detector"), and not be {detector!r}')
    if max_faces < 1 or not 0 < min_face <= 1:
        raise ValueError(
            f"max_faces must be 1 or more and min_face in (0, 1], not {max_faces} and {min_face}"
        )
    return _detect(max_faces, min_face, *jax.lax.stop_gradient((detector, as_array_image(image))))


def detect_and_predict(
    model: Model,
    detector: Detector,
    image: ArrayLike,
    max_faces: int = 4,
    min_face: float = MIN_FACE,
    key: PRNGKeyArray | None = None,
) -> Prediction:
    """Finds and aligns up to `max_faces` faces, best first. Empty slots come last, and have confidence 0.

    The arguments are those of `detect` and `predict`. Gradients flow through the alignment alone.
    """
    return _predict_detected(model, as_array_image(image), detect(detector, image, max_faces, min_face), key)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _detect(max_faces: int, min_face: float, detector: Detector, image: Array) -> Detections:
    shrink = max(1, min(int(max(image.shape[:2]) * min_face / MIN_FACE_PX), *image.shape[:2]))

    @auto_sharded
    def search(detector: Detector, image: Array) -> Detections:
        regions, evidence = _candidates(detector, _as_rgb(image, shrink), 4 * max_faces + 12)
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
    pyramid = Pyramid.of(*image.shape[:2])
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


@jax.jit
@auto_sharded
def _predict_detected(model: Model, image: Array, found: Detections, key: PRNGKeyArray | None) -> Prediction:
    boxes = jax.vmap(model.box_map)(found.boxes, found.rolls) if model.box_map else found.boxes
    faces = jax.vmap(lambda box, roll: predict(model, image, box, key, roll))(boxes, found.rolls)
    kept = are_faces(model, found.scores, faces.confidence)
    # An empty slot is known by its confidence, so that of a face is never quite 0.
    faces = faces._replace(confidence=jnp.where(kept, jnp.maximum(faces.confidence, 1e-6), 0))
    order = jax.lax.top_k(jnp.where(kept, found.scores, 0), len(kept))[1]
    return jax.tree.map(lambda values: values[order], faces)
