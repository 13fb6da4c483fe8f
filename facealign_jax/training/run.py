"""One training run, from a config and a data folder to a model file."""

import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.datasets.backdrops import background_files
from facealign_jax.datasets.crop_cache import CropCache, annotation_digest
from facealign_jax.datasets.faces import AnnotatedFace, read_faces, split_by_photo
from facealign_jax.datasets.scheme_files import choose_scheme
from facealign_jax.errors import InputError
from facealign_jax.features.learned import LearnedView
from facealign_jax.geometry.metrics import normalisers_for
from facealign_jax.geometry.procrustes import generalised_procrustes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.methods.model import Model, fit
from facealign_jax.methods.samples import Folds, Job, Samples, Split
from facealign_jax.model_files import load, save
from facealign_jax.pytrees import to_plain
from facealign_jax.training.augment import Augmentation, make_sample
from facealign_jax.training.config_files import check_config
from facealign_jax.training.sampling import Sampler, copies_by_rarity, deal_into_folds, own_share, rarity
from facealign_jax.training.workdir import MODEL_FILE, WorkdirJournal, claim

log = logging.getLogger(__name__)


def train(
    config: ConfigDict,
    data: str | Path,
    workdir: str | Path,
    backgrounds: str | Path | None = None,
    cache: str | Path | None = None,
    scheme_file: str | Path | None = None,
    only: list[AnnotatedFace] | None = None,
) -> Path:
    """Trains on all devices, or resumes the run in `workdir`, and returns the model file's path.

    Args:
        config: From `load_config`.
        data: The data set's folder or list file.
        workdir: Gets the model, the config, the log and the checkpoints.
        backgrounds: A folder of face-free images, for the photos that have no room for a backdrop.
        cache: Gets the crop cache and the scratch files, in place of `workdir/cache`.
        scheme_file: Describes the landmarks, if they follow no built-in scheme.
        only: These of the data set's faces, in place of all its training faces.
    """
    check_config(config)
    data, workdir = Path(data), Path(workdir)
    backgrounds, cache, scheme_file = (
        Path(path) if path else None for path in (backgrounds, cache, scheme_file)
    )
    everyone = only or read_faces(data, "train")
    scheme = choose_scheme(np.stack([face.points for face in everyone]), scheme_file)
    _run(config, workdir, everyone, scheme, background_files(data, backgrounds), cache or workdir / "cache")
    return workdir / MODEL_FILE


def _run(
    config: ConfigDict,
    workdir: Path,
    everyone: list[AnnotatedFace],
    scheme: Scheme,
    background_images: list[Path],
    cache: Path,
) -> Model:
    training, validation = split_by_photo(everyone, config.data.validation_share)
    training = training[: config.data.max_faces or None]
    identity = {
        "annotations": annotation_digest(everyone),
        "image_bytes": sum(face.image.stat().st_size for face in everyone),
        "backgrounds": len(background_images),
        "scheme": to_plain(scheme)["fields"],
    }
    with claim(workdir, config, identity), jax.default_matmul_precision("highest"):
        helper = None
        if "polish" in config:
            helper = _run(
                config.polish, workdir / "polish", everyone, scheme, background_images, cache
            ).aligner
        journal = WorkdirJournal(workdir, scheme)
        log.info(
            "%s: %d training and %d validation faces on %d devices; errors are in percent of the %s",
            *(config.method, len(training), len(validation), jax.device_count(), normalisers_for(scheme)[0]),
        )
        if not scheme.mirror:
            log.info("faces are not mirrored, as no scheme says how these %d points pair up", scheme.size)
        source = background_images[0].parent if background_images else "made-up textures"
        log.info("photos without room for a face-free backdrop get one from %s", source)
        mean_shape, shapes = generalised_procrustes(jnp.asarray(np.stack([face.points for face in training])))

        augment = (make_sample, Augmentation(**config.augment), scheme, mean_shape)

        def sampler(faces: list[AnnotatedFace]) -> Sampler:
            crops = CropCache(cache, own_share(faces), everyone, background_images)
            return Sampler(crops, faces is training, config.seed, config.batch_size, cache)

        trainer, rarities = sampler(training), rarity(np.asarray(shapes), config.data.balance)
        folds = deal_into_folds(copies_by_rarity(rarities, config.data.copies), config.data.folds)
        held_out = sampler(validation).copies(np.full(len(validation), config.data.validation_copies))
        split = Split(Folds(tuple(map(trainer.copies, folds))), held_out).map(*augment)

        def draw(step: int, count: int) -> Samples:
            return trainer.random_batch(rarities, step, count).map(*augment)

        journal.report(0, split)
        model = fit(Job(config, scheme, mean_shape, shapes, split, draw, journal, helper, _learned_view))
        baseline, error = journal.validation_errors()
        path = workdir / (MODEL_FILE if error <= baseline else "failed.safetensors")
        if jax.process_index() == 0:
            save(model, path)
            log.info("wrote %s", path)
        if path.name != MODEL_FILE:
            raise InputError(
                f"{workdir}: training failed: its validation error is {error:.2f}, worse than the mean "
                f"shape's {baseline:.2f}; inspect the data, and check the config"
            )
    return model


def _learned_view() -> LearnedView:
    return load("learned").aligner.stages[-1].view
