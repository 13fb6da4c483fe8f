"""Trains the experiments' models and scores them, keeping both in a workdir so that nothing is done twice."""

import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.core.batching import map_in_batches, per_sample
from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import known_extent
from facealign_jax.core.geometry.canvas import BOX_PX, CANVAS_PX, canvas_frame, draw_canvas, paste_occluder
from facealign_jax.core.geometry.metrics import point_errors
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.core.pytrees import as_tuples
from facealign_jax.data.faces import AnnotatedFace, Subset, read_faces
from facealign_jax.data.tables import read_table
from facealign_jax.data.threads import map_ahead
from facealign_jax.model.files import load
from facealign_jax.model.prediction import Model, trace
from facealign_jax.photos.cutouts import cut_out
from facealign_jax.training.config_files import load_config, with_all_keys
from facealign_jax.training.crop_cache import pick_background
from facealign_jax.training.run import train
from facealign_jax.training.workdir import MODEL_FILE

CANVAS_BOX = ((CANVAS_PX - 1 + BOX_PX * np.array([-1, -1, 1, 1])) / 2).astype(np.float32)

_AUTHORS_BOXES = "cfss_boxes.csv"

log = logging.getLogger(__name__)


class FaceSet(NamedTuple):
    """Each canvas shows its face in `CANVAS_BOX`. A background is a face-free part of its photo, or made up."""

    canvases: np.ndarray
    truth: np.ndarray
    backgrounds: np.ndarray


def face_set(faces: list[AnnotatedFace], seed: int = 0) -> FaceSet:
    def row(index: int) -> tuple[np.ndarray, ...]:
        face, image = faces[index], faces[index].pixels()
        window = cut_out(image, face.box).window
        canvas, truth = _canvas(window.pixels, window.from_image(face.box), window.from_image(face.points))
        rng = np.random.default_rng([seed, index])
        background = pick_background(rng, image, [known_extent(face.points)], [])
        # A few pixels may be above 255, and would wrap round to black.
        levels = np.asarray(canvas) * (255 / max(255, float(canvas.max())))
        return levels.round().astype(np.uint8), truth, background

    return FaceSet(*map(np.stack, zip(*map_ahead(row, range(len(faces))), strict=True)))


def with_occluders(faces: FaceSet, seed: int = 0) -> FaceSet:
    keys = jax.random.split(jax.random.key(seed), len(faces.truth))
    paste = jax.jit(jax.vmap(paste_occluder, (0, 0, 0, 0, None)))
    canvases, _ = paste(keys, faces.canvases, faces.backgrounds, faces.truth, 1.0)
    return faces._replace(canvases=np.asarray(canvases))


@jax.jit
def _canvas(pixels: jax.Array, box: jax.Array, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    frame = canvas_frame(box)
    return draw_canvas(pixels, frame), frame.inverse()(points)


class Experiment(NamedTuple):
    """A model to train.

    Attributes:
        overrides: Changes to the config.
        faces: The training faces, if they are not all of 300-W's.
        repeated: Whether it is trained with each of the seeds, as the main claims need, or with the first.
    """

    name: str
    config: str
    overrides: Mapping[str, object] = {}
    faces: Subset | None = None
    repeated: bool = False


class TestSet(NamedTuple):
    """Faces to score, and the distance that their errors are in percent of. Kept errors go by its `name`."""

    name: str
    faces: list[AnnotatedFace]
    images: FaceSet
    normaliser: str

    def subset(self, name: str) -> np.ndarray:
        """Tells which faces are `common` or `challenging`, have this view, or lie in this folder."""
        return np.array([face.subset == name or f"{name}/" in face.name.lower() for face in self.faces])


class WildData(NamedTuple):
    """MERL-RAV's training faces and AFLW2000's test faces, which have profiles and real occluders."""

    training: Subset
    test: TestSet


class Lab:
    """`training` and `test` are 300-W's faces, and `pasted` is `test` under pasted occluders."""

    def __init__(self, data: Path, workdir: Path, seeds: int) -> None:
        self.data, self.workdir, self.seeds = data, workdir, seeds
        self.has_authors_boxes = (data / _AUTHORS_BOXES).exists()
        self.training = read_faces(data, "train")
        faces = read_faces(data, "test", data / _AUTHORS_BOXES if self.has_authors_boxes else None)
        if {face.subset for face in faces} != {"common", "challenging"}:
            raise InputError(f"{data}: not 300-W, with its afw, helen, ibug and lfpw folders")
        name = "authors_boxes" if self.has_authors_boxes else "own_boxes"
        self.test = TestSet(name, faces, face_set(faces), "inter-pupil distance")
        self.pasted = self.test._replace(name=f"{name}_pasted", images=with_occluders(self.test.images))

    def model(self, run: Experiment, seed: int = 0) -> Model:
        name, overrides = f"{run.name}_seed_{seed}", {**run.overrides, "seed": seed}
        faces = run.faces or Subset(self.data, self.training)
        return trained_model(faces, self.workdir, name, run.config, overrides)

    def errors(
        self,
        run: Experiment,
        test: TestSet | None = None,
        result: str = "shape",
        change: Callable[[Model], Model] | None = None,
    ) -> np.ndarray:
        """Gives the `[seeds, faces, stages, landmarks]` errors, which are NaN at unlabelled points.

        Args:
            run: It is trained if it has to be.
            test: The faces, if they are not 300-W's.
            result: What to score of each stage. The errors of several shapes, such as `drawn`, are averaged.
            change: Alters the trained model first. Its name goes into that of the kept errors.
        """
        test, by_seed = test or self.test, []
        for seed in range(self.seeds if run.repeated else 1):
            model = self.model(run, seed)
            label = ".".join([run.name, str(seed), test.name, result, *([change.__name__] if change else [])])
            if not (path := self.workdir / "errors" / f"{label}.npy").exists():
                with replacing(path) as file:
                    np.save(file, _errors(change(model) if change else model, test, result))
            by_seed.append(np.load(path))
        return np.stack(by_seed)

    @functools.cached_property
    def really_occluded(self) -> np.ndarray | None:
        """Which test faces `really_occluded.csv` lists, if the data has that file."""
        if not (listing := self.data / "really_occluded.csv").exists():
            return None
        table = read_table(listing)
        return np.isin([face.name for face in self.test.faces], list(map(table.image_name, table.rows)))


def read_wild_data(training: Path, test: Path) -> WildData:
    faces, held_out = read_faces(training, "train"), read_faces(test, "test")
    for path, own in ((training, faces), (test, held_out)):
        if len(own[0].points) != IBUG_68.size or all(face.covered is None for face in own):
            raise InputError(f"{path}: not MERL-RAV's labels, which are 68 points with their visibility")
    return WildData(Subset(training, faces), TestSet("aflw2000", held_out, face_set(held_out), "face size"))


def trained_model(
    faces: Subset, workdir: Path, name: str, config: str, overrides: Mapping[str, object]
) -> Model:
    """Trains a model, unless the workdir has it already."""
    folder, settings = workdir / "runs" / name, load_config(config, overrides)
    saved = load(folder / MODEL_FILE) if (folder / MODEL_FILE).exists() else None
    if saved and with_all_keys(ConfigDict(as_tuples(saved.config))) == settings:
        return saved
    log.warning("training %s", name)
    train(settings, faces, folder, cache=workdir / "cache", cross_validation=0, check_labels=False)
    return load(folder / MODEL_FILE)


def _errors(model: Model, test: TestSet, result: str) -> np.ndarray:
    shapes = map_in_batches(_stage_shapes(result), model, test.images.canvases)
    return point_errors(shapes, test.images.truth[:, None, None], IBUG_68, test.normaliser).mean(2)


@functools.cache  # so that the runs of one config share a program
def _stage_shapes(result: str) -> Callable[[Model, jax.Array], jax.Array]:
    """Makes the function from canvases to their `[stages, shapes, landmarks, 2]` results."""

    def stage_shapes(model: Model, canvas: jax.Array) -> jax.Array:
        stages = trace(model, canvas, CANVAS_BOX)
        return jax.numpy.stack([stage[result].reshape(-1, IBUG_68.size, 2) for stage in stages])

    return per_sample(stage_shapes)
