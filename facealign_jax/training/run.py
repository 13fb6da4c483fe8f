"""One training run, from a config and data to a model."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import Store
from facealign_jax.datasets.backgrounds import background_files
from facealign_jax.datasets.crop_cache import CropCache, annotation_digest
from facealign_jax.datasets.dataset import Data, gather_faces
from facealign_jax.datasets.faces import AnnotatedFace, split_by_photo
from facealign_jax.datasets.missing import fill_missing
from facealign_jax.datasets.scheme_files import choose_scheme
from facealign_jax.errors import InputError
from facealign_jax.geometry.head_pose import factorise_face
from facealign_jax.geometry.metrics import normalisers_for
from facealign_jax.geometry.procrustes import generalised_procrustes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Still
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.confidence import Verifier, fit_verifier
from facealign_jax.methods.model import METHODS, Model
from facealign_jax.methods.samples import Split
from facealign_jax.model_files import load, save
from facealign_jax.model_files.container import FORMAT_VERSION
from facealign_jax.model_files.flat import unflatten
from facealign_jax.training.augment import Augmentation
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.config_checks import check_config
from facealign_jax.training.config_files import load_config
from facealign_jax.training.curves import Curves
from facealign_jax.training.descent import fit_learned
from facealign_jax.training.sampling import Sampler, copies_by_rarity, deal_into_folds, rarity
from facealign_jax.training.stagewise import fit_cascade
from facealign_jax.training.workdir import MODEL_FILE, claim, is_of_format_1

PathLike = str | os.PathLike[str]

log = logging.getLogger(__name__)


class _Material(NamedTuple):
    """What a run shares with the run of its `polish`. `identity` tells this data from any other."""

    faces: list[AnnotatedFace]
    scheme: Scheme
    backgrounds: list[Path]
    identity: dict[str, Any]
    cache: Path
    store: Store


def train(
    config: ConfigDict | PathLike,
    data: Data,
    workdir: PathLike | None = None,
    backgrounds: PathLike | None = None,
    cache: PathLike | None = None,
    scheme_file: PathLike | None = None,
    device_memory: float | None = None,
) -> Model:
    """Trains a model on all devices, or resumes the run in `workdir`.

    Args:
        config: A config, or what `load_config` takes.
        data: A `Dataset`, a data set's folder or list file, or a list of those with the same landmarks.
        workdir: Gets the model, the config, the log and the checkpoints. Without one, nothing is left on disk.
        backgrounds: A folder of face-free images, for the photos that have no room for a background.
        cache: Gets the crop cache and the scratch files, in place of `workdir/cache`.
        scheme_file: A JSON file that describes the landmarks, if they follow no built-in scheme.
        device_memory: The megabytes of samples and features to keep on each device. The rest go to disk.
    """
    config = config if isinstance(config, ConfigDict) else load_config(config)
    check_config(config)
    faces, folders = gather_faces(data, "train")
    images = background_files(folders, Path(backgrounds) if backgrounds else None)
    with contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
        identity: dict[str, Any] = {"format_version": FORMAT_VERSION}
        if is_of_format_1(Path(folder)):  # those releases trained only on faces with every point
            identity, faces = {}, [face for face in faces if np.isfinite(face.points).all()] or faces
        scheme = choose_scheme(
            np.stack([face.points for face in faces]), Path(scheme_file) if scheme_file else None
        )
        identity |= {
            "annotations": annotation_digest(faces),
            "image_bytes": sum(
                face.still.path.stat().st_size for face in faces if isinstance(face.still, Still)
            ),
            "backgrounds": len(images),
            "scheme": dataclasses.asdict(scheme),
        }
        scratch = Path(cache or Path(folder, "cache"))
        store = Store(scratch, None if device_memory is None else 1e6 * device_memory)
        return _run(config, Path(folder), _Material(faces, scheme, images, identity, scratch, store))


def _run(config: ConfigDict, workdir: Path, material: _Material) -> Model:
    """Claims the workdir, fits the model, and saves it as a result or as a failure."""
    split = split_by_photo(material.faces, config.data.validation_share)
    with claim(workdir, config, material.identity):
        refiner = (
            _run(config.polish, workdir / "polish", material).aligner.stages[-1]
            if "polish" in config
            else None
        )
        curves = Curves(workdir, material.scheme)
        model = _fit(config, material, split, Checkpointer(workdir), curves, refiner)
        baseline, error = curves.validation_errors()
        if jax.process_index() == 0:
            save(model, path := workdir / (MODEL_FILE if error <= baseline else "failed.safetensors"))
            log.info("wrote %s", path)
        if not error <= baseline:
            raise InputError(
                f"training failed: its validation NME is {error:.2f}, worse than the mean shape's {baseline:.2f}; "
                "inspect the data, and check the config"
            )
    return model


def _fit(
    config: ConfigDict,
    material: _Material,
    split: tuple[list[AnnotatedFace], list[AnnotatedFace]],
    checkpointer: Checkpointer,
    curves: Curves,
    refiner: Any,
) -> Model:
    training, validation, scheme = split[0][: config.data.max_faces or None], split[1], material.scheme
    _introduce(config, len(training), len(validation), material)
    filled = fill_missing(np.stack([face.points for face in training + validation]))
    mean_shape, shapes = generalised_procrustes(jnp.asarray(filled[: len(training)], jnp.float32))
    task = Task(config, scheme, mean_shape, shapes, lambda: load("learned").aligner.stages[-1].extractor)

    crop = functools.partial(
        CropCache, material.cache, everyone=material.faces, backgrounds=material.backgrounds
    )
    trainer = Sampler(training, filled[: len(training)], True, config.seed, crop)
    validator = Sampler(validation, filled[len(training) :], False, config.seed, crop)
    how, rarities = (
        (Augmentation(**config.augment), scheme, mean_shape),
        rarity(np.asarray(shapes), config.data.balance),
    )
    folds = deal_into_folds(copies_by_rarity(rarities, config.data.copies), config.data.folds)
    options = (config.batch_size, how, material.store)
    data = Split(
        tuple(trainer.copies(copies, *options) for copies in folds),
        validator.copies(np.full(len(validation), config.data.validation_copies), *options),
    )
    curves.report(0, data)

    method: Any = METHODS[config.method]
    if issubclass(method, Cascade):
        aligner: Any = fit_cascade(method, task, data, checkpointer, curves)
    else:
        draw = functools.partial(trainer.random_batches, rarities)
        aligner = fit_learned(method, task, data, checkpointer, curves, draw, how, refiner)
    verifier = None
    if "confidence" in config:
        restore, fit = (
            functools.partial(unflatten, Verifier),
            functools.partial(fit_verifier, task, aligner, data),
        )
        verifier = checkpointer.restore_or_fit("verifier", restore, fit)
    face_3d = jnp.asarray(factorise_face(np.asarray(shapes), scheme))
    refine_from = min(config.refine_from, len(aligner.stages)) - 1
    return Model(
        config.method,
        config.to_json(sort_keys=True),
        scheme,
        mean_shape,
        face_3d,
        aligner,
        verifier,
        refine_from,
    )


def _introduce(config: ConfigDict, training: int, validation: int, material: _Material) -> None:
    log.info(
        "%s: %d training and %d validation faces on %d devices; the NME is in percent of the %s",
        *(config.method, training, validation, jax.device_count(), normalisers_for(material.scheme)[0]),
    )
    if not material.scheme.mirror:
        log.info(
            "faces are not mirrored, as no scheme says how these %d points pair up", material.scheme.size
        )
    source = material.backgrounds[0].parent if material.backgrounds else "made-up textures"
    log.info("photos without room for a face-free background get one from %s", source)
