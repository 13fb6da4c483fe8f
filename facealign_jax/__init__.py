"""Face alignment in JAX: photo in, facial landmarks out."""

from facealign_jax.errors import InputError
from facealign_jax.media.video import Frame, read_video
from facealign_jax.methods.model import Model, Prediction, head_pose, predict, refine, trace
from facealign_jax.model_files import load, save
from facealign_jax.photos.align import align, align_many
from facealign_jax.photos.chips import Chip, chip
from facealign_jax.photos.cutouts import Face
from facealign_jax.photos.drawing import draw
from facealign_jax.tracking.tracker import Tracker

__all__ = [
    "Chip",
    "Face",
    "Frame",
    "InputError",
    "Model",
    "Prediction",
    "Tracker",
    "align",
    "align_many",
    "chip",
    "draw",
    "head_pose",
    "load",
    "predict",
    "read_video",
    "refine",
    "save",
    "trace",
]
