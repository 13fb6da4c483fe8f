"""Fitting an aligner to a corpus: once for each fold of a cross-validation, and once for the model."""

import functools
import logging
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import concatenate
from facealign_jax.errors import InputError
from facealign_jax.geometry.head_pose import factorise_face
from facealign_jax.methods.cascade import Aligner, Cascade
from facealign_jax.methods.classifier import Examples
from facealign_jax.methods.confidence import Verifier, fit_verifier, score_verifier
from facealign_jax.methods.learned.calibration import HeadScores
from facealign_jax.methods.model import METHODS, Model
from facealign_jax.model_files import TRANSFER, save
from facealign_jax.model_files.flat import unflatten
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.corpus import Corpus, Division
from facealign_jax.training.curves import NmeCurves
from facealign_jax.training.learned import fit_learned
from facealign_jax.training.poses import with_pose_map
from facealign_jax.training.programs import release_programs
from facealign_jax.training.stagewise import fit_cascade
from facealign_jax.training.transfer import fit_transfer
from facealign_jax.training.workdir import MODEL_FILE, claim

log = logging.getLogger(__name__)


class Scores(NamedTuple):
    """What a model's learned `heads` and its `verifier` say of faces that it never saw, before calibration."""

    heads: HeadScores | None = None
    verifier: Examples | None = None


_NO_SCORES = Scores()


def fit_and_save(config: ConfigDict, corpus: Corpus, workdir: Path, keep: bool) -> Model:
    """Claims the workdir and fits the model. To `keep` it, saves it there as a result or as a failure."""
    division, folds = corpus.divide(config)  # first, so that data that can't be used claims no workdir
    with claim(workdir, config, corpus.identity()):
        corpus.introduce(config.method, division)
        tried = [_try_fold(config, corpus, folds, index, workdir) for index in range(len(folds))]
        polish = fit_and_save(config.polish, corpus, workdir / "polish", keep) if "polish" in config else None
        curves = NmeCurves(workdir, corpus.scheme, corpus.normaliser, [own for own, _ in tried])
        held_out = concatenate([scores for _, scores in tried]) if tried else _NO_SCORES
        model, _ = _fit(
            config, corpus, division, workdir, curves, polish, _NO_SCORES if corpus.validation else held_out
        )
        baseline, error = curves.validation_errors()
        if folds:
            log.info(
                "the cross-validated NME is %.2f, and the model has all %d faces",
                error,
                len(division.training),
            )
        # A transfer's boxes are fitted to the labels, which makes the mean shape in them hard to beat.
        has_failed = not (error <= baseline or config.method == TRANSFER)
        if not model.heads:
            model = with_pose_map(
                model, (corpus.validation if folds else division.validation) + division.training
            )
        if keep and jax.process_index() == 0:
            save(model, path := workdir / ("failed.safetensors" if has_failed else MODEL_FILE))
            log.info("wrote %s%s", path, ", which inherits the terms of its start" if corpus.start else "")
        if has_failed:
            raise InputError(
                f"training failed: its validation NME is {error:.2f}, worse than the mean shape's "
                f"{baseline:.2f}; inspect the data, and check the config"
            )
    return model


def _try_fold(
    config: ConfigDict, corpus: Corpus, folds: list[Division], index: int, workdir: Path
) -> tuple[NmeCurves, Scores]:
    """Fits a model without one fold's faces, and gives its curves and its scores on them."""
    log.info("fold %d of %d, which holds out %d faces", index + 1, len(folds), len(folds[index].validation))

    def fit(config: ConfigDict, folder: Path) -> tuple[Model, NmeCurves, Scores]:
        polish = fit(config.polish, folder / "polish")[0] if "polish" in config else None
        curves = NmeCurves(folder, corpus.scheme, corpus.normaliser, level=logging.DEBUG)
        model, scores = _fit(config, corpus, folds[index], folder, curves, polish, is_fold=True)
        return model, curves, scores

    return fit(config, workdir / f"fold_{index + 1}")[1:]


def _fit(
    config: ConfigDict,
    corpus: Corpus,
    division: Division,
    workdir: Path,
    curves: NmeCurves,
    polish: Any,
    held_out: Scores = _NO_SCORES,
    is_fold: bool = False,
) -> tuple[Model, Scores]:
    """Fits the aligner, its confidence and the 3D face. `polish` is the model of SDM that came first, if any.

    The confidence is calibrated on the folds' `held_out` scores, if there are any. A fold gives its own.
    """
    release_programs()
    checkpointer, (task, data, sampler) = Checkpointer(workdir), corpus.prepare(config, division)
    curves.report(0, data)
    start, scores, verifier = corpus.start, _NO_SCORES, None
    if start and config.method == TRANSFER:
        return fit_transfer(task, data, curves, start, len(division.training)), scores
    aligner: Aligner
    if issubclass(method := METHODS[config.method], Cascade):
        aligner = fit_cascade(method, task, data, checkpointer, curves)
    else:
        refiner, weights = polish and polish.aligner.stages[-1], start.aligner if start else None
        aligner, heads = fit_learned(
            task, data, checkpointer, curves, sampler, refiner, weights, held_out.heads
        )
        scores = Scores(heads=heads)
    if "confidence" in config and is_fold:
        scores = scores._replace(verifier=score_verifier(task, aligner, data)[1])
    elif "confidence" in config:
        fit = functools.partial(fit_verifier, task, aligner, data, held_out.verifier)
        verifier = checkpointer.restore_or_fit("verifier", functools.partial(unflatten, Verifier), fit)
    # A start knows more of the head's pose than new faces can tell, unless theirs was measured.
    face_3d = start.mean_face_3d if start else factorise_face(np.asarray(task.shapes), task.scheme)
    model = Model(
        method=config.method,
        config_json=config.to_json(sort_keys=True),
        scheme=task.scheme,
        mean_shape=task.mean_shape,
        mean_face_3d=jnp.asarray(face_3d),
        aligner=aligner,
        verifier=verifier,
        refine_from=min(config.refine_from, len(aligner.stages)) - 1,
        pose_map=start.pose_map if start else None,
        box_map=corpus.boxes.box_map,
    )
    return model, scores
