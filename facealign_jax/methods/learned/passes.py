"""The learned aligner. Its last stage may run again, mirrored and zoomed, and so make other mistakes."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample
from facealign_jax.config_keys import AMOUNT, COUNT, OPTION, Choice, Keys, Number, within
from facealign_jax.features.learned import BACKBONES, Backbone
from facealign_jax.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.geometry.schemes import Indices, Scheme
from facealign_jax.geometry.similarity import Shape
from facealign_jax.kernels import unfused
from facealign_jax.layers import key_stream, random_linear
from facealign_jax.methods.cascade import Aligner, Alignment, Results, Stage, run_stages, stage_settings
from facealign_jax.methods.learned.loss import LOSSES
from facealign_jax.methods.learned.network import LearnedStage, random_stage
from facealign_jax.methods.learned.polish import Polish
from facealign_jax.methods.learned.styles import Styles
from facealign_jax.methods.samples import Sample, sample_key
from facealign_jax.pytrees import record, static


@record
class Learned(Aligner):
    """The last stage runs once for each of `zooms`. `mirror` is the scheme's, or empty without mirroring."""

    KEYS: ClassVar[Keys] = {
        **within(
            "stages", {"face_px": Number(8, 256, 1), "crop_px": Number(16, 256, 16), "grid": Number(1, 3, 1)}
        ),
        **dict.fromkeys(("stages.width", "stages.steps", "faces_per_step", "rounds"), COUNT),
        **dict.fromkeys(("learning_rate", "weight_decay", "start_jitter"), Number()),
        **dict.fromkeys(("stages.fill_crop", "stages.pixels", "stages.detail", "styles"), OPTION),
        **dict.fromkeys(("likelihood_weight", "gap_weight", "data.expressions"), AMOUNT),
        **dict.fromkeys(("data.source_balance", "first_style", "trusted_error"), Number(0, 1, optional=True)),
        "updates": Number(1, 10**7, 1),
        "zooms": Number(0.5, 2),
        "backbone": Choice(BACKBONES, optional=True),
        "loss": Choice(LOSSES, optional=True),
    }

    stages: tuple[LearnedStage, ...]
    zooms: tuple[float, ...] = static()
    mirror: Indices = static()
    polish: Polish | None

    @classmethod
    def config_keys(cls, config: ConfigDict) -> Keys:
        return {**cls.KEYS, **_backbone(config).KEYS}

    @classmethod
    def random(cls, config: ConfigDict, scheme: Scheme, mean_shape: Shape, sources: int = 1) -> Self:
        """Draws the weights that training starts from, for faces from so many data sets."""
        keys, backbone = key_stream(jax.random.key(config.seed)), _backbone(config)
        *earlier, last = (
            random_stage(keys, backbone, settings, mean_shape) for settings in stage_settings(config)
        )
        landmarks, width = last.steps[0].embedding.shape[1:]
        if config.get("likelihood_weight"):
            last = dataclasses.replace(last, precision_head=random_linear(keys, width, 3, 0.01))
        if config.get("styles") and sources > 1:
            last = dataclasses.replace(last, styles=Styles.zeros(sources, landmarks, width))
        return cls(
            (*earlier, last), tuple(config.zooms), scheme.mirror if config.augment.mirror else (), polish=None
        )

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        stages: tuple[Stage, ...] = self.stages if self.zooms == (1,) else (*self.stages[:-1], self._passes)
        *earlier, last = run_stages(stages[first_stage:], canvas, shape, key).stages
        occlusion = jax.nn.sigmoid(last["occlusion_logits"])
        confidence = jax.nn.sigmoid(last["confidence_logit"])
        shape = last["shape"] if self.polish is None else self.polish(canvas, last["shape"], occlusion, key)
        return Alignment(shape, (*earlier, last | {"shape": shape}), occlusion, confidence)

    def _passes(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        """Starts each pass where the one before ended, and averages the last two."""

        def advance(shape: Shape, how: tuple[Array, Array]) -> tuple[Shape, Results]:
            found = self._one_pass(*how, canvas, shape, key)
            return found["shape"], found

        mirrored = (np.arange(len(self.zooms)) % 2 == 1) & bool(self.mirror)
        _, passes = jax.lax.scan(advance, shape, (jnp.float32(self.zooms), jnp.asarray(mirrored)))
        return jax.tree.map(lambda values: values[-2:].mean(0), passes)

    def _one_pass(
        self, zoom: Array, mirrored: Array, canvas: Canvas, shape: Shape, key: PRNGKeyArray
    ) -> Results:
        order = jnp.where(mirrored, np.array(self.mirror or range(len(shape))), np.arange(len(shape)))

        def flip(shape: Shape) -> Shape:
            return shape.at[:, 0].set(jnp.where(mirrored, CANVAS_PX - 1 - shape[:, 0], shape[:, 0]))[order]

        # A crop makes the face as large as the mean shape.
        stage = dataclasses.replace(self.stages[-1], mean_shape=zoom * self.stages[-1].mean_shape)
        found = stage(unfused(jnp.where(mirrored, canvas[:, ::-1], canvas)), flip(shape), key)
        return found | {"shape": flip(found["shape"]), "occlusion_logits": found["occlusion_logits"][order]}


@per_sample
def align_samples(learned: Learned, sample: Sample) -> tuple[Shape, Any]:
    """Gives a sample's shape and occlusion, as `predict` would."""
    result = learned(sample.canvas, sample.shape, sample_key(sample.seed, 0))
    return result.shape, result.occlusion


def _backbone(config: ConfigDict) -> type[Backbone]:
    return BACKBONES[config.get("backbone", "pyramid")]
