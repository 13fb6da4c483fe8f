"""One training run, from a config and data to a model."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import Store
from facealign_jax.datasets.backgrounds import find_backgrounds
from facealign_jax.datasets.dataset import Data, gather_faces, gather_validation
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.datasets.scheme_files import choose_scheme
from facealign_jax.errors import InputError
from facealign_jax.geometry.head_pose import factorise_face
from facealign_jax.methods.cascade import Aligner, Cascade, Task
from facealign_jax.methods.confidence import Verifier, fit_verifier
from facealign_jax.methods.model import METHODS, Model
from facealign_jax.methods.samples import Sample, Split
from facealign_jax.model_files import DETECTOR, save
from facealign_jax.model_files.flat import unflatten
from facealign_jax.platforms import float32
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.config_checks import check_config
from facealign_jax.training.config_files import load_config
from facealign_jax.training.corpus import Corpus
from facealign_jax.training.curves import NmeCurves
from facealign_jax.training.detector.run import train_detector
from facealign_jax.training.learned import fit_learned
from facealign_jax.training.poses import with_pose_map
from facealign_jax.training.sampling import Sampler
from facealign_jax.training.stagewise import fit_cascade
from facealign_jax.training.workdir import MODEL_FILE, claim, first_format

PathLike = str | os.PathLike[str]

log = logging.getLogger(__name__)


def train(
    config: ConfigDict | PathLike,
    data: Data,
    workdir: PathLike | None = None,
    backgrounds: PathLike | Sequence[PathLike] | None = None,
    cache: PathLike | None = None,
    scheme_file: PathLike | None = None,
    device_memory: float | None = None,
    validation: Data | None = None,
) -> Any:
    """Trains a `Model`, or a `Detector` if the config is one's, on all devices, or resumes the run in `workdir`.

    Args:
        config: A config, or what `load_config` takes.
        data: A `Dataset`, a data set's folder or list file, or a list of those with the same landmarks.
        workdir: Gets the model, the config, the log and the checkpoints. Without one, nothing is left on disk.
        backgrounds: One or more folders of face-free images, for the photos that have no room for a background.
        cache: Gets the crop cache and the scratch files, in place of `workdir/cache`.
        scheme_file: A JSON file that describes the landmarks, if they follow no built-in scheme.
        device_memory: The megabytes of samples and features to keep on each device. The rest go to disk.
        validation: More faces, like `data`, that only validate and calibrate the model and fit its head pose.
    """
    config = config if isinstance(config, ConfigDict) else load_config(config)
    check_config(config)
    named = list(
        map(Path, [backgrounds] if isinstance(backgrounds, str | os.PathLike) else backgrounds or [])
    )
    with float32(), contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
        if config.method == DETECTOR:
            if validation or scheme_file:
                raise InputError("a detector takes no scheme, and validates on a share of its own data")
            return train_detector(config, data, named, Path(folder), keep=bool(workdir))
        faces, folders = gather_faces(data, "train")
        held_out = gather_validation(validation, faces) if validation else []
        images = find_backgrounds(folders, named)
        faces = _as_first_read(faces, first_format(Path(folder)))
        shapes = np.stack([face.points for face in faces])
        scheme = choose_scheme(shapes, Path(scheme_file) if scheme_file else None)
        store = Store(Path(cache or Path(folder, "cache")), device_memory and 1e6 * device_memory)
        return _run(config, Corpus(faces, scheme, images, store, held_out), Path(folder), keep=bool(workdir))


def _as_first_read(faces: list[AnnotatedFace], version: int) -> list[AnnotatedFace]:
    """Gives a resumed run the faces that it began with. Format 1 took only whole shapes, and 2 no file's flags."""
    if version == 1:
        faces = [face for face in faces if np.isfinite(face.points).all()] or faces
    if version <= 2:
        faces = [dataclasses.replace(face, covered=None) if face.from_file else face for face in faces]
    return faces


def _run(config: ConfigDict, corpus: Corpus, workdir: Path, keep: bool) -> Model:
    """Claims the workdir and fits the model. To `keep` it, saves it there as a result or as a failure."""
    division = corpus.divide(config)  # first, so that data that can't be used claims no workdir
    with claim(workdir, config, corpus.identity()):
        polish = _run(config.polish, corpus, workdir / "polish", keep) if "polish" in config else None
        curves = NmeCurves(workdir, corpus.scheme, corpus.normaliser)
        model = _fit(*corpus.prepare(config, division), Checkpointer(workdir), curves, polish)
        model = with_pose_map(model, division[1] + division[0])
        baseline, error = curves.validation_errors()
        if keep and jax.process_index() == 0:
            save(model, path := workdir / (MODEL_FILE if error <= baseline else "failed.safetensors"))
            log.info("wrote %s", path)
        if not error <= baseline:
            raise InputError(
                f"training failed: its validation NME is {error:.2f}, worse than the mean shape's "
                f"{baseline:.2f}; inspect the data, and check the config"
            )
    return model


def _fit(
    task: Task,
    data: Split[Sample],
    sampler: Sampler,
    checkpointer: Checkpointer,
    curves: NmeCurves,
    polish: Any,
) -> Model:
    """Fits the aligner, its confidence and the 3D face. `polish` is the model of SDM that came first, if any."""
    config = task.config
    curves.report(0, data)
    aligner: Aligner
    if issubclass(method := METHODS[config.method], Cascade):
        aligner = fit_cascade(method, task, data, checkpointer, curves)
    else:
        aligner = fit_learned(task, data, checkpointer, curves, sampler, polish and polish.aligner.stages[-1])
    verifier = None
    if "confidence" in config:
        fit = functools.partial(fit_verifier, task, aligner, data)
        verifier = checkpointer.restore_or_fit("verifier", functools.partial(unflatten, Verifier), fit)
    face_3d = jnp.asarray(factorise_face(np.asarray(task.shapes), task.scheme))
    refine_from, text = min(config.refine_from, len(aligner.stages)) - 1, config.to_json(sort_keys=True)
    return Model(config.method, text, task.scheme, task.mean_shape, face_3d, aligner, verifier, refine_from)
