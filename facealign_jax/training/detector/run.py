"""One run that trains a detector, from a config and data."""

import functools
import hashlib
import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.batching.devices import into_batches, sum_batches
from facealign_jax.datasets.backgrounds import find_backgrounds
from facealign_jax.datasets.boxed_photos import BoxedPhoto, box_listing, read_boxed_photos
from facealign_jax.datasets.dataset import Data, as_sources, gather_faces
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.errors import InputError
from facealign_jax.media.stills import Still
from facealign_jax.methods.detector.detection import Detector
from facealign_jax.methods.detector.loss import Losses, Scene, scene_losses
from facealign_jax.model_files import save
from facealign_jax.model_files.flat import fingerprint
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.curves import Curves
from facealign_jax.training.descent import descend_in_rounds, rows_per_device
from facealign_jax.training.detector.pictures import Picture, Pictures, load_faces, load_photos
from facealign_jax.training.detector.scenes import Scenes
from facealign_jax.training.workdir import MODEL_FILE, claim

Item = TypeVar("Item")

# The loss is reported on the scenes of this many steps.
_REPORTED_STEPS = 12

log = logging.getLogger(__name__)


class Sources(NamedTuple):
    """The data sets of whole photos, the last of which is the backgrounds, and the landmark sets."""

    photos: list[list[BoxedPhoto]]
    faces: list[list[AnnotatedFace]]

    def identity(self) -> dict[str, Any]:
        """Tells this data from any other, wherever its folder is."""
        photos, faces = list(itertools.chain(*self.photos)), list(itertools.chain(*self.faces))
        labels = [np.c_[photo.boxes, photo.counted] for photo in photos] + [face.box for face in faces]
        stills = [photo.still for photo in photos] + [face.still for face in faces]
        files = [still.path for still in stills if isinstance(still, Still)]
        return {
            "annotations": hashlib.sha256(b"".join(map(np.ndarray.tobytes, labels))).hexdigest()[:16],
            "image_bytes": sum(path.stat().st_size for path in files),
        }


def train_detector(
    config: ConfigDict, data: Data, backgrounds: list[Path], workdir: Path, keep: bool, start: Detector | None
) -> Detector:
    """Trains a detector on all devices, or resumes the run. To `keep` it, saves it in the workdir."""
    sources = gather_sources(data, backgrounds, config.data.max_faces or None)
    training, validation = load_pictures(sources, config.data.validation_share)
    with claim(workdir, config, sources.identity() | ({"init": fingerprint(start)} if start else {})):
        detector = fit_detector(config, training, validation, workdir, start)
        if keep and jax.process_index() == 0:
            save(detector, workdir / MODEL_FILE)
            log.info("wrote %s", workdir / MODEL_FILE)
    return detector


def gather_sources(data: Data, backgrounds: list[Path], most: int | None) -> Sources:
    """Sorts the data into sets of photos and of faces, and takes the `most` of each."""
    sources, folders = Sources([], []), []
    for source in as_sources(data):
        folders += [Path(source)] if isinstance(source, str | os.PathLike) else []
        if isinstance(source, str | os.PathLike) and (listing := box_listing(Path(source))):
            sources.photos.append(read_boxed_photos(listing)[:most])
        else:
            sources.faces.append(gather_faces(source, "train")[0][:most])
    if not (sources.faces or any(photo.counted.any() for own in sources.photos for photo in own)):
        raise InputError("the data has no faces for a detector to learn from")
    sources.photos.append(
        [
            BoxedPhoto(Still(photo.path), np.reshape(photo.faces, (-1, 4)), np.zeros(len(photo.faces), bool))
            for photo in find_backgrounds(folders, backgrounds)[:most]
        ]
    )
    if sum(map(len, sources.photos)) < 2:
        raise InputError(
            "a detector needs whole photos too: give --data with a faces.csv of their boxes, "
            "or --backgrounds without faces"
        )
    return sources


def load_pictures(sources: Sources, share: float) -> tuple[Pictures, Pictures]:
    """Gives the training pictures and the validation pictures."""
    photos = _split([photo for own in sources.photos for photo in load_photos(own)], share)
    faces = _split([face for own in sources.faces for face in load_faces(own)], share)
    return Pictures(photos[0], faces[0]), Pictures(photos[1], faces[1])


def fit_detector(
    config: ConfigDict, training: Pictures, validation: Pictures, workdir: Path, start: Detector | None = None
) -> Detector:
    log.info(
        "detector: %d photos and %d faces to paste, and %d and %d to validate, on %d devices",
        *(*map(len, training), *map(len, validation), jax.device_count()),
    )
    curves, size = Curves(workdir, "loss"), rows_per_device(config.batch_size, config.scenes_per_step)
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
        losses = jax.vmap(lambda scene: scene_losses(detector, config.positives, config.negatives, scene))(
            batch
        )
        return jax.tree.map(lambda loss: (batch.weight * loss).sum(), losses)

    def total_loss(detector: Detector, _: None, batch: Scene) -> Array:
        return sum(batch_losses(detector, batch), jax.numpy.zeros(()))

    def report(number: int, detector: Detector) -> None:
        figures: dict[str, float] = {}
        for part in scenes:
            steps = range(config.updates, config.updates + _REPORTED_STEPS)
            sums = sum_batches(
                batch_losses, detector, (batch for step in steps for batch in read(part, step))
            )
            means = {f"{part}_{name}": float(loss) / len(steps) for name, loss in sums._asdict().items()}
            figures |= {part: sum(means.values()), **means}
        curves.record(number, figures)

    start = start or jax.jit(lambda: Detector.random(config))()
    return descend_in_rounds(
        config, start, total_loss, None, functools.partial(read, "train"), Checkpointer(workdir), report
    )


def _split(pictures: Sequence[Picture], share: float) -> tuple[list[Picture], list[Picture]]:
    """Holds out a fixed, random share, which is at least one picture of two or more."""
    shuffled = [pictures[index] for index in np.random.RandomState(0).permutation(len(pictures))]
    count = min(max(1, round(share * len(pictures))), max(len(pictures) - 1, 0))
    return shuffled[count:], shuffled[:count]


def _stacked(rows: list[Item]) -> Item:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
