"""Trains the experiments' models and scores them, keeping both in a workdir so that nothing is done twice."""

import functools
import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from facealign_jax.batching.columns import per_sample
from facealign_jax.datasets.dataset import Subset
from facealign_jax.datasets.faces import AnnotatedFace, read_faces
from facealign_jax.datasets.tables import read_table
from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import point_errors
from facealign_jax.methods.model import Model, head_pose, trace
from facealign_jax.model_files import load
from facealign_jax.reproduction.face_sets import CANVAS_BOX, face_set, map_faces, with_occluders
from facealign_jax.training.config_files import load_config
from facealign_jax.training.run import train
from facealign_jax.training.workdir import MODEL_FILE

log = logging.getLogger(__name__)


class Lab:
    """`training` and `test` are 300-W's faces. `clear` and `pasted` show the test faces."""

    def __init__(self, data: Path, workdir: Path) -> None:
        self.data, self.workdir = data, workdir
        self.training, self.test = read_faces(data, "train"), read_faces(data, "test")
        if {face.subset for face in self.test} != {"common", "challenging"}:
            raise InputError(f"{data}: not 300-W, with its afw, helen, ibug and lfpw folders")
        self.clear = face_set(self.test)
        self.pasted = with_occluders(self.clear)

    def model(
        self,
        name: str,
        config: str,
        overrides: dict[str, Any] | None = None,
        faces: list[AnnotatedFace] | None = None,
    ) -> Model:
        return trained_model(self.data, self.workdir, name, config, overrides, faces)

    def errors(self, name: str, model: Model, pasted: bool = False) -> np.ndarray:
        """`[test faces, stages, landmarks]`, in percent of the inter-pupil distance."""
        path = self.workdir / "errors" / f"{name}{'.pasted' * pasted}.npy"
        if not path.exists():
            faces = self.pasted if pasted else self.clear
            shapes = map_faces(_stage_shapes, model, faces.canvases)
            with replacing(path) as file:
                np.save(file, point_errors(shapes, faces.truth[:, None], IBUG_68, "inter-pupil distance"))
        return np.load(path)

    def subset(self, name: str) -> np.ndarray:
        """Which test faces are `common` or `challenging`, or lie in the folder `lfpw` or `helen`."""
        return np.array([face.subset == name or f"{name}/" in face.name.lower() for face in self.test])

    @functools.cached_property
    def really_occluded(self) -> np.ndarray | None:
        """Which test faces `really_occluded.csv` lists, if the data has that file."""
        if not (listing := self.data / "really_occluded.csv").exists():
            return None
        table = read_table(listing)
        return np.isin([face.name for face in self.test], list(map(table.image_name, table.rows)))

    def yaws(self, faces: list[AnnotatedFace]) -> np.ndarray:
        shapes = np.stack([face.points for face in faces])
        return np.asarray(jax.vmap(head_pose, (None, 0))(load("sdm"), shapes))[:, 0]


def trained_model(
    data: Path,
    workdir: Path,
    name: str,
    config: str,
    overrides: dict[str, Any] | None,
    faces: list[AnnotatedFace] | None,
) -> Model:
    """Trains a model on `faces` or on all the training faces, unless the workdir has it already."""
    folder, settings = workdir / "runs" / name, load_config(config, overrides)
    saved = load(folder / MODEL_FILE) if (folder / MODEL_FILE).exists() else None
    if saved and saved.config == json.loads(settings.to_json()):
        return saved
    log.warning("training %s", name)
    jax.clear_caches()  # or dozens of runs' programs would pile up in memory
    train(settings, Subset(data, faces) if faces else data, folder, cache=workdir / "cache")
    return load(folder / MODEL_FILE)


@per_sample
def _stage_shapes(model: Model, canvas: jax.Array) -> jax.Array:
    return jax.numpy.stack([stage["shape"] for stage in trace(model, canvas, CANVAS_BOX)])
