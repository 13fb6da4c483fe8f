"""Timing a model against dlib and MediaPipe on the same faces, each in a loop of its own."""

import functools
import importlib.util
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from facealign_jax.core.batching import map_rows
from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import box_size
from facealign_jax.core.geometry.metrics import point_errors
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import read_faces
from facealign_jax.data.pixels import cut_window, to_rgb
from facealign_jax.model.prediction import Model, predict

_IMAGE_PX = 320
_BATCH = 64
_ROUNDS = 5

log = logging.getLogger(__name__)


class Contender(NamedTuple):
    """`align` takes an image and a box to points. `prepare` first turns a grey image into its input, untimed."""

    align: Callable[[np.ndarray, np.ndarray], np.ndarray]
    prepare: Callable[[np.ndarray], np.ndarray] = lambda image: image


def load_dlib() -> Contender:
    models = importlib.util.find_spec("face_recognition_models")
    if not (models and models.origin and importlib.util.find_spec("dlib")):
        raise InputError('the benchmark needs dlib: pip install ".[benchmark]" in the project\'s folder')
    import dlib

    weights = Path(models.origin).parent / "models/shape_predictor_68_face_landmarks.dat"
    predictor = dlib.shape_predictor(str(weights))

    def align(image: np.ndarray, box: np.ndarray) -> np.ndarray:
        # Its model expects its own detector's boxes: square, 7% larger and 8% higher.
        size = box_size(box)
        x, y, half = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2 - 0.08 * size, 1.07 * size / 2
        found = predictor(image, dlib.rectangle(*map(round, (x - half, y - half, x + half, y + half))))
        return np.array([(point.x, point.y) for point in found.parts()])

    return Contender(align)


def load_mediapipe() -> Contender | None:
    """Gives MediaPipe's Face Mesh if it is installed. It is timed while it tracks, and so without its detector."""
    try:
        from mediapipe.python.solutions.face_mesh import FaceMesh
    except ImportError as error:
        log.info("MediaPipe is left out (%s); version 0.10.21 has Face Mesh and its models", error)
        return None
    mesh = FaceMesh()

    def prepare(image: np.ndarray) -> np.ndarray:
        colour = to_rgb(image)
        # One call loses the last face, and the next detects this one.
        for _ in range(2):
            mesh.process(colour)
        return colour

    def align(image: np.ndarray, box: np.ndarray) -> np.ndarray:
        faces = mesh.process(image).multi_face_landmarks or []
        return np.array([(point.x, point.y) for face in faces for point in face.landmark]) * len(image)

    return Contender(align, prepare)


class TimedFaces(NamedTuple):
    images: np.ndarray
    boxes: np.ndarray
    truth: np.ndarray


class Race(NamedTuple):
    """A face's time beside dlib's. Each figure is the median over the rounds."""

    ms: float
    dlib_ms: float
    ratio: float
    error: float
    dlib_error: float


class Costs(NamedTuple):
    """`floor_ms` is the longer of a face's arithmetic and of reading the weights once."""

    batched_per_second: float
    compile_seconds: float
    megaflops: float
    weight_megabytes: float
    floor_ms: float


def race(contender: Contender, dlib: Contender, faces: TimedFaces) -> Race:
    """Alternates whole loops over the faces. Taking turns on each face would empty dlib's caches, and slow it."""
    rounds = [[_loop(each, faces) for each in (contender, dlib)] for _ in range(_ROUNDS)]
    ours, theirs = np.array([[ms for ms, _ in loops] for loops in rounds]).T
    times = np.median([ours, theirs, ours / theirs], axis=1)
    return Race(*times, *(_nme(points, faces) for _, points in rounds[0]))


def measure(model: Model, dlib: Contender, faces: TimedFaces) -> tuple[Race, Costs]:
    if model.scheme.size != IBUG_68.size:
        raise InputError("only models with dlib's 68 points can be compared with it")
    function, first = jax.jit(predict), (faces.images[0], faces.boxes[0])
    ours = Contender(lambda image, box: np.asarray(function(model, image, box).points))
    compile_seconds, _ = timed(ours.align, *first)
    analysis: Any = function.lower(model, *first).cost_analysis()
    megaflops, megabytes = analysis["flops"] / 1e6, sum(leaf.nbytes for leaf in jax.tree.leaves(model)) / 1e6
    gigaflops, gigabytes = core_rates()
    floor = max(megaflops / gigaflops, megabytes / gigabytes)
    speed = race(ours, dlib, faces)
    return speed, Costs(_throughput(model, faces), compile_seconds, megaflops, megabytes, floor)


@functools.cache
def core_rates() -> tuple[float, float]:
    """The GFLOPS of a square matrix product, and the GB a second at which a vector's product reads 16 MB."""
    product, square, wide = jax.jit(jnp.matmul), jnp.ones((512, 512)), jnp.ones((2000, 2000))

    def seconds(left: jax.Array, right: jax.Array) -> float:
        return min(timed(lambda: np.asarray(product(left, right)))[0] for _ in range(20))

    return 2 * 512**3 / 1e9 / seconds(square, square), wide.nbytes / 1e9 / seconds(wide, wide[0])


def plot_speeds(speeds: dict[str, Race], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed only here

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time relative to dlib", ylabel="NME, % of inter-pupil distance")
    points = {name: (speed.ratio, speed.error) for name, speed in speeds.items()}
    for name, point in (points | {"dlib": (1, next(iter(speeds.values())).dlib_error)}).items():
        axes.plot(*point, "ks" if name == "dlib" else "o", label=name)
    axes.legend(loc="upper right")
    axes.set_xlim(0, 1.25 * axes.get_xlim()[1])
    axes.grid(alpha=0.3)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)


def faces_to_time(data: Path, limit: int | None) -> TimedFaces:
    faces, rows = read_faces(data, "test"), []
    if len(faces[0].points) != IBUG_68.size:
        raise InputError(f"{data}: dlib's predictor needs faces with 68 points")
    for index in np.linspace(0, len(faces) - 1, min(limit or len(faces), len(faces)), dtype=int):
        face = faces[index]
        window = cut_window(face.pixels(), face.box, _IMAGE_PX, context=1.5)
        rows.append((window.pixels, window.from_image(face.box), window.from_image(face.points)))
    return TimedFaces(*map(np.stack, zip(*rows, strict=True)))


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Calls the function, and gives the seconds that it took and its result."""
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def _loop(contender: Contender, faces: TimedFaces) -> tuple[float, list[np.ndarray]]:
    """Aligns every face, and gives the median milliseconds and the points."""
    rows = zip(faces.images, faces.boxes, strict=True)
    runs = [timed(contender.align, contender.prepare(image), box) for image, box in rows]
    return 1000 * float(np.median([seconds for seconds, _ in runs])), [points for _, points in runs]


def _nme(points: list[np.ndarray], faces: TimedFaces) -> float:
    if any(each.shape != faces.truth.shape[1:] for each in points):
        return np.nan
    return float(np.nanmean(point_errors(np.stack(points), faces.truth, IBUG_68, "inter-pupil distance")))


def _throughput(model: Model, faces: TimedFaces) -> float:
    function = jax.jit(lambda model, *batch: map_rows(lambda face: predict(model, *face).points, batch))
    batch = [np.resize(values, (_BATCH, *values.shape[1:])) for values in (faces.images, faces.boxes)]
    return _BATCH / min(timed(lambda: np.asarray(function(model, *batch)))[0] for _ in range(6))
