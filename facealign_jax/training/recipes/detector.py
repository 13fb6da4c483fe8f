"""The detector: gradient descent on scenes that are made up of photos and faces."""

import functools
import hashlib
import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.core.batching import into_batches, sum_batches
from facealign_jax.core.config_keys import COUNT, SHARE, Keys, Number, within
from facealign_jax.core.errors import InputError
from facealign_jax.data.faces import AnnotatedFace, Data, as_list, gather_faces
from facealign_jax.data.stills import Still
from facealign_jax.detector.detection import Detector
from facealign_jax.detector.loss import Losses, Scene, scene_losses
from facealign_jax.training.crop_cache import find_backgrounds
from facealign_jax.training.descent import descend_in_rounds, rows_per_device
from facealign_jax.training.pictures import (
    BoxedPhoto,
    Picture,
    Pictures,
    box_listing,
    load_faces,
    load_photos,
    read_boxed_photos,
)
from facealign_jax.training.recipes.base import DESCENT_KEYS, Recipe, Run, release_programs
from facealign_jax.training.scenes import Scenes
from facealign_jax.training.workdir import Checkpointer, Curves

Item = TypeVar("Item")
_CHANCES = ("any_roll", "real_faces", "profiles", "occluders", "grey", "blur", "noise", "jpeg")

# The loss is reported on the scenes of this many steps.
_REPORTED_STEPS = 12

log = logging.getLogger(__name__)


class DetectorData(NamedTuple):
    """The data sets of whole photos, the last of which is the backgrounds, and the landmark sets."""

    photos: list[list[BoxedPhoto]]
    faces: list[list[AnnotatedFace]]

    def identity(self) -> dict[str, object]:
        """Tells this data from any other, wherever its folder is."""
        photos, faces = list(itertools.chain(*self.photos)), list(itertools.chain(*self.faces))
        labels = [np.c_[photo.boxes, photo.counted] for photo in photos] + [face.box for face in faces]
        stills = [photo.still for photo in photos] + [face.still for face in faces]
        files = [still.path for still in stills if isinstance(still, Still)]
        return {
            "annotations": hashlib.sha256(b"".join(map(np.ndarray.tobytes, labels))).hexdigest()[:16],
            "image_bytes": sum(path.stat().st_size for path in files),
        }


class DetectorRecipe(Recipe[tuple[Pictures, Pictures]]):
    KEYS: ClassVar[Keys] = {
        **Recipe.KEYS,
        **DESCENT_KEYS,
        **dict.fromkeys(("scenes_per_step", "proposal_channels", "refinement_channels"), COUNT),
        **dict.fromkeys(("positives", "negatives"), Number(1, 100, 1)),
        **within("augment", dict.fromkeys(_CHANCES, SHARE)),
    }
    SHAPE_KEYS = ("proposal_channels", "refinement_channels")

    def check(self, config: ConfigDict) -> None:
        for key in self.SHAPE_KEYS:
            if np.shape(config[key]) != (3,):
                raise InputError(f"config.{key} needs three values, not {config[key]}")

    def read(self, run: Run) -> tuple[tuple[Pictures, Pictures], dict[str, object]]:
        """Gives the training pictures and the validation pictures."""
        if run.validation or run.scheme_file or run.cross_validation:
            raise InputError("a detector takes no scheme, and validates on a share of its own data")
        data = gather_detector_data(run.data, run.backgrounds, run.config.data.max_faces or None)
        photos = _split([photo for own in data.photos for photo in load_photos(own)], run.config)
        faces = _split([face for own in data.faces for face in load_faces(own)], run.config)
        return (Pictures(photos[0], faces[0]), Pictures(photos[1], faces[1])), data.identity()

    def fit(self, run: Run, material: tuple[Pictures, Pictures]) -> Detector:
        release_programs()
        return _descend(run.config, *material, run.workdir, cast(Detector | None, run.init))


def gather_detector_data(data: Data, backgrounds: list[Path], most: int | None) -> DetectorData:
    """Sorts the data into sets of photos and of faces, and takes the `most` of each."""
    found, folders = DetectorData([], []), []
    for given in as_list(data):
        folders += [Path(given)] if isinstance(given, str | os.PathLike) else []
        if isinstance(given, str | os.PathLike) and (listing := box_listing(Path(given))):
            found.photos.append(read_boxed_photos(listing)[:most])
        else:
            found.faces.append(gather_faces(given, "train")[0][:most])
    if not (found.faces or any(photo.counted.any() for own in found.photos for photo in own)):
        raise InputError("the data has no faces for a detector to learn from")
    backdrops = find_backgrounds(folders, backgrounds)[:most]
    boxes = ((Still(photo.path), np.reshape(photo.faces, (-1, 4))) for photo in backdrops)
    found.photos.append([BoxedPhoto(still, own, np.zeros(len(own), bool)) for still, own in boxes])
    if sum(map(len, found.photos)) < 2:
        advice = "give --data with a faces.csv of their boxes, or --backgrounds without faces"
        raise InputError(f"a detector needs whole photos too: {advice}")
    return found


def _descend(
    config: ConfigDict, training: Pictures, validation: Pictures, workdir: Path, init: Detector | None
) -> Detector:
    counts = *map(len, training), *map(len, validation), jax.device_count()
    log.info("detector: %d photos and %d faces to paste, and %d and %d to validate, on %d devices", *counts)
    curves = Curves(workdir, "loss", "round")
    size = rows_per_device(config.batch_size, config.scenes_per_step)
    scenes = {"train": Scenes(training, config.augment), "validation": Scenes(validation, config.augment)}

    def read(part: str, step: int) -> list[Scene]:
        """Draws this process's share of a step's scenes."""
        numbers = np.arange(config.scenes_per_step)
        count = -(-len(numbers) // (size * jax.device_count()))

        def draw(own: np.ndarray, weights: np.ndarray) -> Scene:
            seeds = ([config.seed, step, number] for number in own)
            return _stacked(list(map(scenes[part].draw, seeds, weights / len(numbers))))

        batches = into_batches(numbers[jax.process_index() :: jax.process_count()], size, count)
        return [_stacked(list(map(draw, *batch))) for batch in batches]

    def batch_losses(detector: Detector, batch: Scene) -> Losses:
        of_scene = functools.partial(scene_losses, detector, config.positives, config.negatives)
        losses = jax.vmap(of_scene)(batch)
        return jax.tree.map(lambda loss: (batch.weight * loss).sum(), losses)

    def total_loss(detector: Detector, _: None, batch: Scene) -> Array:
        return sum(batch_losses(detector, batch), jax.numpy.zeros(()))

    def report(number: int, detector: Detector) -> None:
        figures: dict[str, float] = {}
        for part in scenes:
            steps = range(config.updates, config.updates + _REPORTED_STEPS)
            sums = sum_batches(batch_losses, detector, (own for step in steps for own in read(part, step)))
            means = {f"{part}_{name}": float(loss) / len(steps) for name, loss in sums._asdict().items()}
            figures |= {part: sum(means.values()), **means}
        curves.record(number, figures)

    weights, steps = init or jax.jit(lambda: Detector.random(config))(), functools.partial(read, "train")
    return descend_in_rounds(config, weights, total_loss, None, steps, Checkpointer(workdir), report)


def _split(pictures: Sequence[Picture], config: ConfigDict) -> tuple[list[Picture], list[Picture]]:
    """Holds out a fixed, random share, which is at least one picture of two or more."""
    shuffled = [pictures[index] for index in np.random.RandomState(0).permutation(len(pictures))]
    count = min(max(1, round(config.data.validation_share * len(pictures))), max(len(pictures) - 1, 0))
    return shuffled[count:], shuffled[:count]


def _stacked(rows: list[Item]) -> Item:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
