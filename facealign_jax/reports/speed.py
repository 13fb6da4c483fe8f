"""Timing a model against dlib's 68-point shape predictor, in turns, on the same faces."""

import functools
import importlib.util
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from facealign_jax.batching.devices import map_rows
from facealign_jax.datasets.faces import read_faces
from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import point_errors
from facealign_jax.media.windows import box_size, cut_window
from facealign_jax.methods.model import Model, predict

Aligner = Callable[[np.ndarray, np.ndarray], np.ndarray]

_IMAGE_PX = 320
_BATCH = 64


class Faces(NamedTuple):
    images: np.ndarray
    boxes: np.ndarray
    truth: np.ndarray


class Speed(NamedTuple):
    """Times are a face's. `floor_ms` is the longer of its arithmetic and of reading its weights once."""

    ms: float
    dlib_ms: float
    batched_per_second: float
    compile_seconds: float
    megaflops: float
    weight_megabytes: float
    floor_ms: float
    error: float
    dlib_error: float


def measure(model: Model, dlib: Aligner, faces: Faces) -> Speed:
    if model.scheme.size != IBUG_68.size:
        raise InputError("only models with dlib's 68 points can be compared with it")
    ours = _jitted(model)
    compile_seconds, _ = timed(ours, faces.images[0], faces.boxes[0])
    (ms, error), (dlib_ms, dlib_error) = _in_turns([ours, dlib], faces)
    costs: Any = jax.jit(predict).lower(model, faces.images[0], faces.boxes[0]).cost_analysis()
    megaflops = costs["flops"] / 1e6
    megabytes = sum(leaf.nbytes for leaf in jax.tree.leaves(model)) / 1e6
    gigaflops, gigabytes = core_rates()
    floor = max(megaflops / gigaflops, megabytes / gigabytes)
    return Speed(
        ms,
        dlib_ms,
        _throughput(model, faces),
        compile_seconds,
        megaflops,
        megabytes,
        floor,
        error,
        dlib_error,
    )


@functools.cache
def core_rates() -> tuple[float, float]:
    """The GFLOPS of a square matrix product, and the GB a second at which a vector's product reads 16 MB."""
    product, square, wide = jax.jit(jnp.matmul), jnp.ones((512, 512)), jnp.ones((2000, 2000))

    def seconds(left: jax.Array, right: jax.Array) -> float:
        return min(timed(lambda: np.asarray(product(left, right)))[0] for _ in range(20))

    return 2 * 512**3 / 1e9 / seconds(square, square), wide.nbytes / 1e9 / seconds(wide, wide[0])


def plot(speeds: dict[str, Speed], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed only here

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time relative to dlib", ylabel="NME, % of inter-pupil distance")
    points = {name: (speed.ms / speed.dlib_ms, speed.error) for name, speed in speeds.items()}
    for name, point in (points | {"dlib": (1, next(iter(speeds.values())).dlib_error)}).items():
        axes.plot(*point, "ks" if name == "dlib" else "o", label=name)
    axes.legend(loc="upper right")
    axes.set_xlim(0, 1.25 * axes.get_xlim()[1])
    axes.grid(alpha=0.3)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)


def faces_to_time(data: Path, limit: int | None) -> Faces:
    faces, rows = read_faces(data, "test"), []
    if len(faces[0].points) != IBUG_68.size:
        raise InputError(f"{data}: dlib's predictor needs faces with 68 points")
    for index in np.linspace(0, len(faces) - 1, min(limit or len(faces), len(faces)), dtype=int):
        face = faces[index]
        window = cut_window(face.pixels(), face.box, _IMAGE_PX, context=1.5)
        rows.append((window.pixels, window.from_image(face.box), window.from_image(face.points)))
    return Faces(*map(np.stack, zip(*rows, strict=True)))


def load_dlib() -> Aligner:
    models = importlib.util.find_spec("face_recognition_models")
    if not (models and models.origin and importlib.util.find_spec("dlib")):
        raise InputError('the benchmark needs dlib: pip install ".[benchmark]" in the project\'s folder')
    import dlib

    predictor = dlib.shape_predictor(
        str(Path(models.origin).parent / "models/shape_predictor_68_face_landmarks.dat")
    )

    def align(image: np.ndarray, box: np.ndarray) -> np.ndarray:
        # Its model expects its own detector's boxes: square, 7% larger and 8% higher.
        size = box_size(box)
        x, y, half = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2 - 0.08 * size, 1.07 * size / 2
        found = predictor(
            image, dlib.rectangle(round(x - half), round(y - half), round(x + half), round(y + half))
        )
        return np.array([(point.x, point.y) for point in found.parts()])

    return align


def _jitted(model: Model) -> Aligner:
    function = jax.jit(predict)
    return lambda image, box: np.asarray(function(model, image, box).points)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Calls the function, and gives the seconds that it took and its result."""
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def _in_turns(aligners: list[Aligner], faces: Faces) -> list[tuple[float, float]]:
    """Each aligner's median milliseconds and mean error, as they take turns on each face."""
    runs = [
        [timed(aligner, *face) for aligner in aligners]
        for face in zip(faces.images, faces.boxes, strict=True)
    ]
    figures = []
    for turns in zip(*runs, strict=True):
        seconds, points = map(np.array, zip(*turns, strict=True))
        errors = point_errors(points, faces.truth, IBUG_68, "inter-pupil distance")
        figures.append((1000 * float(np.median(seconds)), float(errors.mean())))
    return figures


def _throughput(model: Model, faces: Faces) -> float:
    function = jax.jit(lambda model, *batch: map_rows(lambda face: predict(model, *face).points, batch))
    batch = [np.resize(values, (_BATCH, *values.shape[1:])) for values in (faces.images, faces.boxes)]
    return _BATCH / min(timed(lambda: np.asarray(function(model, *batch)))[0] for _ in range(6))
