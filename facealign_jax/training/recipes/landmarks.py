"""What the recipes of all landmark models share: reading and checking the faces, and cross-validation."""

import abc
import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.cascade.confidence import Examples, Verifier, calibrate, score_verifier
from facealign_jax.cascade.samples import Sample, Split
from facealign_jax.cascade.stages import Aligner
from facealign_jax.core.batching import concatenate
from facealign_jax.core.config_keys import AMOUNT, COUNT, FLAG, SHARE, WHOLE, Keys, Number, within
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.head_pose import factorise_face, fit_pose_map
from facealign_jax.core.geometry.matching import with_mirror_pairs
from facealign_jax.data.faces import AnnotatedFace, gather_faces, gather_validation
from facealign_jax.data.sidecars import choose_scheme
from facealign_jax.data.threads import map_ahead
from facealign_jax.model.files import load_aligner
from facealign_jax.model.flat import unflatten
from facealign_jax.model.prediction import Model
from facealign_jax.photos.cutouts import cut_out
from facealign_jax.training.box_kinds import BoxKind, choose_box_kind, detections
from facealign_jax.training.corpus import Corpus, Division, kept_apart
from facealign_jax.training.crop_cache import find_backgrounds
from facealign_jax.training.label_checks import wrongly_labelled
from facealign_jax.training.recipes.base import Recipe, Run, release_programs
from facealign_jax.training.sampling import Sampler
from facealign_jax.training.sightings import Sighting, sight_sample
from facealign_jax.training.stagewise import Task, stage_settings
from facealign_jax.training.workdir import Checkpointer, NmeCurves

# By name, what a model's classifiers say of faces that it never saw, before they are calibrated.
Scored = dict[str, Examples]
# The division that the model is fitted on, and that of each trial of its cross-validation.
Divided = tuple[Corpus, Division, list[Division]]
_AMOUNTS = ("box_jitter", "loose_boxes", "blur", "noise", "jpeg", "occluders", "trim", "cuts", "small_faces")
# With fewer photos than this, a share of them is too few to validate on.
_FEW_PHOTOS = 200
# The faces with a measured pose that fit the head pose.
_FEWEST_POSES, _MOST_POSES = 50, 5000
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Fit:
    """A trial of a run's cross-validation, or its last fit, which is calibrated on their `held_out` faces."""

    run: Run
    corpus: Corpus
    division: Division
    curves: NmeCurves
    is_trial: bool
    held_out: Scored

    def prepare(self, limit: Callable = lambda copies: copies) -> tuple[Task, Split[Sample], Sampler]:
        """Makes the samples, as `Corpus.prepare` does, and reports their error before any fit."""
        release_programs()
        task, data, sampler = self.corpus.prepare(self.run.config, self.division, limit)
        self.curves.report(0, data)
        return dataclasses.replace(task, note=self.curves.note), data, sampler

    def model_of(
        self, aligner: Aligner, task: Task, data: Split[Sample], checkpointer: Checkpointer
    ) -> tuple[Model, Scored]:
        """Gives the aligner its 3D face, and a verifier if the config has one. A trial only scores that."""
        config, init, verifier, scored = task.config, cast(Model | None, self.run.init), None, {}
        fit_encoder = functools.partial(task.fit_encoder, config.confidence)
        score = functools.partial(score_verifier, fit_encoder, aligner, data)

        def fit_verifier() -> Verifier:
            raw, own = score()
            return Verifier(raw.encoder, calibrate(raw.classifier, self.held_out.get("verifier", own)))

        if config.confidence and self.is_trial:
            scored["verifier"] = score()[1]
        elif config.confidence:
            restore = functools.partial(unflatten, Verifier)
            verifier = checkpointer.restore_or_fit("verifier", restore, fit_verifier)
        # An initial model knows more of the head pose than new faces can tell, unless theirs was measured.
        face_3d = init.mean_face_3d if init else factorise_face(np.asarray(task.shapes), task.scheme)
        model = Model(
            method=config.method,
            config_json=config.to_json(sort_keys=True),
            scheme=task.scheme,
            mean_shape=task.mean_shape,
            mean_face_3d=jnp.asarray(face_3d),
            aligner=aligner,
            verifier=verifier,
            refine_from=min(config.refine_from, len(aligner.stages)) - 1,
            pose_map=init.pose_map if init else None,
            box_map=self.corpus.boxes.box_map,
        )
        return model, scored


class LandmarkRecipe(Recipe[Divided]):
    """A recipe for annotated faces, which needs `fit_once`. Its other steps suit a model from scratch."""

    KEYS: ClassVar[Keys] = {
        **Recipe.KEYS,
        **within("data", dict.fromkeys(("copies", "folds", "validation_copies"), COUNT)),
        **within("data", {"balance": AMOUNT, "occlusion_set_copies": WHOLE}),
        **within("augment", {"mirror": FLAG, "warp": Number(0, 2), "lighting": SHARE}),
        **within("augment", dict.fromkeys(_AMOUNTS, AMOUNT)),
    }
    # What the log counts, and the trials of a cross-validation, each of which costs as much as the last fit.
    UNIT, TRIALS = "stage", 3
    # Whether all labels must follow the face. From scratch, they may be of something beside it.
    IS_STRICT = False

    def check(self, config: ConfigDict) -> None:
        stage_settings(config)

    def read(self, run: Run) -> tuple[Divided, dict[str, object]]:
        (faces, folders), habits, viewer = gather_faces(run.data, "train"), run.habits, self.viewer(run)
        validation = gather_validation(run.validation, faces) if run.validation else []
        faces = habits.as_read(faces, run.data, is_training=True)
        validation = habits.as_read(validation, run.validation or (), is_training=False)
        faces = kept_apart(faces, validation) if habits.compares_faces else faces
        sightings = sight_sample(viewer, faces + validation)
        if habits.compares_faces and run.check_labels:
            wrong = wrongly_labelled(viewer, faces + validation, sightings, self.IS_STRICT)
            faces, validation = ([f for f in own if id(f) not in wrong] for own in (faces, validation))
        trials, trained_on = run.cross_validation, set(map(id, faces))
        if trials is None:
            is_few = len({face.photo for face in faces}) < _FEW_PHOTOS and not validation
            trials = self.TRIALS if is_few and habits.cross_validates else 0
        scheme = choose_scheme(np.stack([face.points for face in faces]), run.scheme_file)
        backgrounds = find_backgrounds(folders, run.backgrounds)
        corpus = Corpus(faces, scheme, backgrounds, run.store, validation, trials)
        corpus = self.place(run, corpus, viewer, [each for each in sightings if id(each.face) in trained_on])
        return (corpus, *corpus.divide(run.config)), corpus.identity()

    def viewer(self, run: Run) -> Model:
        """Gives the model that finds the faces in the photos, to compare the labels and the boxes with."""
        return load_aligner()

    def place(self, run: Run, corpus: Corpus, viewer: Model, sightings: list[Sighting]) -> Corpus:
        """Settles the corpus's mirror pairs, face units and boxes."""
        scheme, init = corpus.scheme, cast(Model | None, run.init)
        if run.habits.finds_mirror_pairs:
            scheme = with_mirror_pairs(scheme, np.stack([face.points for face in corpus.faces]))
        if init and scheme != init.scheme:
            raise InputError("--init has other landmarks than the data; leave out the config to transfer it")
        boxes, mean_shape = BoxKind(), np.asarray(init.mean_shape) if init else None
        if sightings and run.habits.compares_faces:
            detected = detections(sightings, np.asarray(viewer.mean_shape))
            boxes, mean_shape = choose_box_kind(corpus.faces, detected, mean_shape)
        return dataclasses.replace(corpus, scheme=scheme, mean_shape=mean_shape, boxes=boxes)

    def fit(self, run: Run, material: Divided) -> Model:
        (corpus, whole, divisions), trials, scores = material, [], []
        _introduce(run.config.method, corpus, whole)
        for number, division in enumerate(divisions, 1):
            log.info("trial %d of %d holds out %d faces", number, len(divisions), len(division.validation))
            own = dataclasses.replace(run, workdir=run.workdir / f"fold_{number}")
            trials.append(self.trial(own, corpus, division))
            scores.append(self.fit_once(trials[-1])[1])
        earlier = [trial.curves for trial in trials]
        curves = NmeCurves(run.workdir, self.UNIT, logging.INFO, corpus.scheme, corpus.normaliser, earlier)
        held_out = concatenate(scores) if scores and not corpus.validation else {}
        model, _ = self.fit_once(last := Fit(run, corpus, whole, curves, False, held_out))
        if trials:
            error, count = curves.validation_errors()[1], len(whole.training)
            log.info("the cross-validated NME is %.2f, and the model has all %d faces", error, count)
        return self.finish(last, model)

    def trial(self, run: Run, corpus: Corpus, division: Division) -> Fit:
        curves = NmeCurves(run.workdir, self.UNIT, logging.DEBUG, corpus.scheme, corpus.normaliser, ())
        return Fit(run, corpus, division, curves, True, {})

    @abc.abstractmethod
    def fit_once(self, fit: Fit) -> tuple[Model, Scored]:
        """Fits a model to one division of the faces, and scores its classifiers on the validation faces."""

    def finish(self, fit: Fit, model: Model) -> Model:
        """Fits the head pose, and refuses a model that is worse than the mean shape in the box."""
        validation = fit.corpus.validation if fit.corpus.trials else fit.division.validation
        model = with_pose_map(model, validation + fit.division.training)
        baseline, error = fit.curves.validation_errors()
        if not error <= baseline:
            fit.run.keep(model, "failed.safetensors")
            cause = f"its validation NME is {error:.2f}, worse than the mean shape's {baseline:.2f}"
            raise InputError(f"training failed: {cause}; inspect the data, and check the config")
        return model


def _introduce(method: str, corpus: Corpus, whole: Division) -> None:
    """Logs what the run learns from."""
    others = "faces, cross-validated," if corpus.trials else f"and {len(whole.validation)} validation faces"
    faces = f"{len(whole.training)} training {others} on {jax.device_count()} devices"
    log.info("%s: %s; the NME is in percent of the %s", method, faces, corpus.normaliser)
    if not corpus.scheme.mirror:
        log.info("faces are not mirrored, as these %d points form no symmetric pairs", corpus.scheme.size)
    folders = ", ".join(dict.fromkeys(str(photo.path.parent) for photo in corpus.backgrounds))
    log.info("photos without room for a face-free background get one from %s", folders or "made-up textures")


def with_pose_map(model: Model, faces: list[AnnotatedFace]) -> Model:
    """Fits the head pose to the model's own points, so that it allows for their habits and errors."""
    posed = [face for face in faces if face.pose is not None][:_MOST_POSES]
    if len(posed) < _FEWEST_POSES:
        if posed:
            log.warning("the head pose is not fitted, as that needs %d faces with one", _FEWEST_POSES)
        return model
    cutouts = map_ahead(lambda face: cut_out(face.pixels(), face.box), posed)
    shapes = [cutout.predict(model).points for cutout in cutouts]
    log.info("the head pose is fitted to %d faces", len(posed))
    angles = np.array([face.pose for face in posed])
    pose_map = fit_pose_map(model.mean_shape, np.array(shapes), angles, model.scheme.mirror)
    return dataclasses.replace(model, pose_map=pose_map)
