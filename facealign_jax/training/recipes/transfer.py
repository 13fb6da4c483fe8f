"""A transfer: a head on a trained model, which stays as it is."""

import dataclasses
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import Sample, sample_key
from facealign_jax.cascade.stages import Alignment
from facealign_jax.core.batching import concatenate, per_sample, summed
from facealign_jax.core.config_keys import COUNT, Keys, Number
from facealign_jax.core.errors import InputError
from facealign_jax.core.features import LEARNED_FEATURE
from facealign_jax.core.geometry.canvas import place_in_box
from facealign_jax.core.geometry.similarity import Shape, fit_similarity, similarity
from facealign_jax.model.files import PathLike, Trained, load_aligner
from facealign_jax.model.prediction import Model, align_canvas
from facealign_jax.training.box_kinds import BoxKind
from facealign_jax.training.corpus import Corpus
from facealign_jax.training.recipes.base import Run
from facealign_jax.training.recipes.landmarks import Fit, LandmarkRecipe, Scored
from facealign_jax.training.sightings import Sighting, named_after, place_labels
from facealign_jax.training.stagewise import ENCODER_KEYS, PENALTY, stage_settings
from facealign_jax.transfer.fitting import AlignedSample, fit_appearance, fit_geometry, source_face
from facealign_jax.transfer.head import TransferHead

# A face starts at a multiple of this roll, as rough as a detector's.
_ROLL_STEP = np.pi / 4


class TransferRecipe(LandmarkRecipe):
    KEYS: ClassVar[Keys] = {
        **LandmarkRecipe.KEYS,
        **{f"stages.{key}": ENCODER_KEYS[key] for key in ("feature", "face_px", "cell_px")},
        **{"stages.spread": Number(0.01, 10), "stages.ridge": PENALTY, "shape_ridge": PENALTY},
        "data.max_samples": COUNT,
    }
    TRIALS, IS_STRICT = 5, True

    def check(self, config: ConfigDict) -> None:
        if any(settings.feature == LEARNED_FEATURE for settings in stage_settings(config)):
            raise InputError(f"config.stages.feature can't be {LEARNED_FEATURE} in a transfer")

    def start_from(self, config: ConfigDict, init: Trained | PathLike | None) -> tuple[ConfigDict, Model]:
        return config, load_aligner("default" if init is None else init)

    def viewer(self, run: Run) -> Model:
        return cast(Model, run.init)

    def place(self, run: Run, corpus: Corpus, viewer: Model, sightings: list[Sighting]) -> Corpus:
        """Puts the landmarks into the initial model's face units, and gives the faces its kind of box."""
        placement, boxes = place_labels(viewer, sightings), BoxKind(by_box=True, fitted=True)
        scheme = named_after(viewer, corpus.scheme, placement)
        return dataclasses.replace(corpus, scheme=scheme, mean_shape=placement.labels, boxes=boxes)

    def fit_once(self, fit: Fit) -> tuple[Model, Scored]:
        """Stage 1 in the log is the head's geometry alone, and stage 2 the whole of it."""
        config, init, faces = fit.run.config, self.viewer(fit.run), len(fit.division.training)
        most_copies = max(2, config.data.max_samples // faces)
        task, data, _ = fit.prepare(lambda copies: copies.clip(max=most_copies))
        rows = data.map(lambda samples: (samples, *_align(init, task.mean_shape, bool(task.mirror), samples)))

        def report(stage: int, head: TransferHead) -> None:
            fit.curves.report(stage, rows.map(lambda own: own[0].at(_apply(head, own))))

        copies = min(config.data.copies, most_copies)
        is_filled, *table = jax.device_get(_tabulate(init.mean_shape, faces, copies, concatenate(rows.folds)))
        sources, labels, labelled, sides = (column[is_filled > 0].astype(float) for column in table)
        labels[labelled == 0] = np.nan
        face, typical = source_face(init.mean_shape, init.mean_face_3d), np.asarray(task.mean_shape)
        geometry = fit_geometry(face, typical, sources, labels, sides, config.shape_ridge / faces)
        report(1, geometry.head)
        report(2, head := fit_appearance(geometry, stage_settings(config), list(rows.folds), faces))
        model = dataclasses.replace(
            init,
            method=config.method,
            config_json=config.to_json(sort_keys=True),
            scheme=task.scheme,
            mean_shape=head.forward.target,
            mean_face_3d=jnp.asarray(geometry.face_3d),
            heads=(*init.heads, head),
        )
        return model, {}

    def finish(self, fit: Fit, model: Model) -> Model:
        """It keeps its head pose. Its boxes are fitted to the labels, so the mean shape in them is no baseline."""
        return model


@per_sample
def _align(init: Model, mean_shape: Shape, mirrors: bool, sample: Sample) -> tuple[Alignment, Array]:
    """Gives what the initial model finds, and the sample's side: 1, or −1 if it is mirrored."""
    pose = fit_similarity(mean_shape, sample.truth)
    roll = similarity(angle=_ROLL_STEP * jnp.round(jnp.arctan2(pose.b, pose.a) / _ROLL_STEP))
    canvas, shape = sample.canvas.astype(jnp.float32), place_in_box(roll(init.mean_shape))
    found = align_canvas(init, canvas, shape, sample_key(sample.seed, 0))
    return found._replace(stages=()), jnp.where(mirrors & (sample.copy % 2 == 1), jnp.float32(-1), 1)


@summed
def _tabulate(mean_shape: Shape, faces: int, copies: int, rows: AlignedSample) -> tuple[Array, ...]:
    """Gives every process a table by face and copy, in which a place that no sample fills is 0.

    Its columns are 1, the source shape and the labels in face units, which points are labelled, and the side.
    """
    samples, found, sides = rows

    def in_face_units(source: Shape, truth: Array) -> tuple[Shape, Array]:
        undo = fit_similarity(mean_shape, source).inverse()
        return undo(source), undo(truth)

    def column(values: Array) -> Array:
        table = jnp.zeros((faces, copies, *values.shape[1:]), jnp.float32)
        weighted = jnp.expand_dims(samples.weight, range(1, values.ndim)) * values
        return table.at[samples.face, samples.copy].add(weighted, mode="drop")

    shapes = jax.vmap(in_face_units)(found.shape, samples.truth)
    return tuple(map(column, (jnp.ones_like(sides), *shapes, samples.labelled, sides)))


@per_sample
def _apply(head: TransferHead, row: AlignedSample) -> Shape:
    sample, found, side = row
    # A mirrored sample's labels have the other handedness.
    return dataclasses.replace(head, handedness=side * head.handedness)(sample.canvas, found).shape
