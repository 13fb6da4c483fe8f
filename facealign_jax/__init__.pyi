# Each name is imported when it is first used, so that embedding `predict` loads neither OpenCV nor Pillow.
from . import cfss as cfss, extend as extend, solvers as solvers, srd as srd
from .core.errors import InputError as InputError
from .core.geometry.chips import warp_chip as warp_chip
from .data.faces import Dataset as Dataset
from .data.video import Frame as Frame, read_video as read_video
from .detector.detection import Detections as Detections, Detector as Detector, detect as detect
from .evaluation.scores import evaluate as evaluate
from .model.files import load as load, save as save
from .model.prediction import (
    Model as Model,
    Prediction as Prediction,
    detect_and_predict as detect_and_predict,
    head_pose as head_pose,
    predict as predict,
    refine as refine,
    trace as trace,
)
from .photos.align import align as align, align_many as align_many
from .photos.cutouts import Face as Face
from .photos.drawing import Chip as Chip, chip as chip, draw as draw
from .photos.tracker import Tracker as Tracker
from .training.config_files import load_config as load_config
from .training.run import train as train
