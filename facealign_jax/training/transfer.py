"""Training a transfer: a head on a trained model, which stays as it is."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from facealign_jax.batching.columns import concatenate, per_sample, summed
from facealign_jax.geometry.canvas import place_in_box
from facealign_jax.geometry.similarity import Shape, fit_similarity, similarity
from facealign_jax.methods.cascade import Alignment, Task, stage_settings
from facealign_jax.methods.model import Model, align_canvas
from facealign_jax.methods.samples import Sample, Split, sample_key
from facealign_jax.methods.transfer.appearance import Row, fit_appearance
from facealign_jax.methods.transfer.geometry import fit_geometry, source_face
from facealign_jax.methods.transfer.head import Head
from facealign_jax.training.curves import NmeCurves

# A face starts at a multiple of this roll, as rough as a detector's.
_ROLL_STEP = np.pi / 4


def fit_transfer(task: Task, data: Split[Sample], curves: NmeCurves, start: Model, faces: int) -> Model:
    """Fits a head to so many faces. Stage 1 in the log is its geometry alone, and stage 2 the whole of it."""
    config, mirrors = task.config, bool(task.config.augment.mirror and task.scheme.mirror)
    rows = data.map(lambda samples: (samples, *_align_start(start, task.mean_shape, mirrors, samples)))

    def report(stage: int, head: Head) -> None:
        curves.report(stage, rows.map(lambda own: own[0].at(_apply(head, own))))

    copies = min(config.data.copies, max(2, config.data.max_samples // faces))
    table = jax.device_get(_tabulate(start.mean_shape, faces, copies, concatenate(rows.folds)))
    sources, labels, labelled, sides = (column[table[-1] != 0].astype(float) for column in table)
    labels[labelled == 0] = np.nan
    face = source_face(start.mean_shape, start.mean_face_3d)
    geometry = fit_geometry(
        face, np.asarray(task.mean_shape), sources, labels, sides, config.shape_ridge / faces
    )
    report(1, geometry.head)
    head = fit_appearance(geometry, stage_settings(config), list(rows.folds), faces)
    report(2, head)
    return dataclasses.replace(
        start,
        method=config.method,
        config_json=config.to_json(sort_keys=True),
        scheme=task.scheme,
        mean_shape=head.forward.target,
        mean_face_3d=jnp.asarray(geometry.face_3d),
        heads=(*start.heads, head),
    )


@per_sample
def _align_start(start: Model, mean_shape: Shape, mirrors: bool, sample: Sample) -> tuple[Alignment, Array]:
    """Gives what the start finds, and the sample's side."""
    pose = fit_similarity(mean_shape, sample.truth)
    roll = similarity(angle=_ROLL_STEP * jnp.round(jnp.arctan2(pose.b, pose.a) / _ROLL_STEP))
    canvas, shape = sample.canvas.astype(jnp.float32), place_in_box(roll(start.mean_shape))
    found = align_canvas(start, canvas, shape, sample_key(sample.seed, 0))
    return found._replace(stages=()), jnp.where(mirrors & (sample.copy % 2 == 1), jnp.float32(-1), 1)


@summed
def _tabulate(mean_shape: Shape, faces: int, copies: int, rows: Row) -> tuple[Array, ...]:
    """Gives every process each sample's source shape and labels in face units, their mask, and its side."""
    samples, found, sides = rows

    def in_face_units(source: Shape, truth: Array) -> tuple[Shape, Array]:
        undo = fit_similarity(mean_shape, source).inverse()
        return undo(source), undo(truth)

    def column(values: Array) -> Array:
        table = jnp.zeros((faces, copies, *values.shape[1:]), jnp.float32)
        weighted = jnp.expand_dims(samples.weight, range(1, values.ndim)) * values
        return table.at[samples.face, samples.copy].add(weighted, mode="drop")

    return tuple(map(column, (*jax.vmap(in_face_units)(found.shape, samples.truth), samples.labelled, sides)))


@per_sample
def _apply(head: Head, row: Row) -> Shape:
    sample, found, side = row
    # A mirrored sample's labels have the other handedness.
    return dataclasses.replace(head, handedness=side * head.handedness)(sample.canvas, found).shape
