"""Writing a model as ONNX, and checking the result in ONNX Runtime against JAX."""

import collections
import functools
import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from facealign_jax.errors import InputError, describe
from facealign_jax.files import replacing
from facealign_jax.methods.cfss.fitting import Cfss
from facealign_jax.methods.detector.detection import Detector, detect
from facealign_jax.methods.model import Model, predict
from facealign_jax.methods.sdm import Sdm
from facealign_jax.platforms import as_accelerator, exact, float32
from facealign_jax.reports.portraits import portrait_view
from facealign_jax.reports.speed import timed

Arrays = dict[str, Any]

SIZES, MOST_FACES = range(64, 2049), 64
# The largest difference from JAX that an output may have: in pixels, in degrees, or else as a probability.
_TOLERANCES, _PROBABILITY_TOLERANCE = {"points": 0.05, "boxes": 0.05, "rolls": 0.05}, 0.002
# The checked pictures, as the arguments of `portrait_view`. The last face is cut by the border.
_VIEWS = ((0.45,), (0.3, 20, (0.35, 0.6)), (0.7, -12), (0.5, 5, (0.8, 0.3)))
_OPSET, _TIMED_RUNS = 21, 15


class Agreement(NamedTuple):
    """The largest difference in pixels between ONNX Runtime and JAX, and the time of a call of each."""

    pixels: float
    onnx_ms: float
    jax_ms: float


def export(model: Model | Detector, path: Path, size: int = 256, max_faces: int = 4) -> Agreement:
    """Writes the graph for images of `size` px, unless ONNX Runtime's defaults give other results than JAX."""
    if size not in SIZES:
        raise InputError(f"the size must be from {SIZES[0]} to {SIZES[-1]} px, not {size}")
    if not 1 <= max_faces <= MOST_FACES:
        raise InputError(f"a detector has from 1 to {MOST_FACES} slots, not {max_faces}")
    if isinstance(model, Model) and isinstance(model.aligner, Cfss | Sdm) and _draws(model.aligner):
        raise InputError(
            f"{model.method} can't be exported, as it draws random shapes; export a learned model"
        )
    converter, runtime = _libraries()
    views = [portrait_view(size, *view)._asdict() for view in _VIEWS]
    names = ["image"] if isinstance(model, Detector) else ["image", "box"]
    inputs = [{name: np.float32(view[name]) for name in names} for view in views]
    function = functools.partial(_outputs, model, max_faces)
    with float32():
        graph = _simplified(runtime, _convert(converter, function, inputs[0]))
        session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        agreement = compare(session, jax.jit(exact(function)), inputs)
    with replacing(path) as file:
        file.write(graph)
    return agreement


def compare(session: Any, function: Callable[..., Arrays], inputs: list[Arrays]) -> Agreement:
    """Runs both on each input. Raises `InputError` if an output differs by more than its tolerance."""
    names, pixels = [output.name for output in session.get_outputs()], 0.0
    for each in inputs:
        expected = jax.device_get(function(**each))
        for name, found in zip(names, session.run(None, each), strict=True):
            difference = np.abs(found - expected[name]).max()
            if not difference <= _TOLERANCES.get(name, _PROBABILITY_TOLERANCE):
                raise InputError(
                    f"nothing was written, as ONNX Runtime's {name} differ from JAX's by up to {difference:.3g}"
                )
            pixels = max(pixels, difference) if name in ("points", "boxes") else pixels
    calls = (lambda: session.run(None, inputs[0]), lambda: jax.device_get(function(**inputs[0])))
    return Agreement(
        pixels, *(1e3 * np.median([timed(call)[0] for _ in range(_TIMED_RUNS)]) for call in calls)
    )


def _libraries() -> tuple[Any, Any]:
    """Imports the converter and the runtime."""
    try:
        # The converter would only log that Flax doesn't import, once for each of its parts, and fail later.
        converter, runtime, _ = map(importlib.import_module, ("jax2onnx", "onnxruntime", "flax.nnx"))
    except (AttributeError, ImportError) as error:
        raise InputError(
            f"export needs the extra `onnx`, which also picks a JAX that its converter works with (this is "
            f"{jax.__version__}): pip install '.[onnx]' in the clone ({describe(error)})"
        ) from None
    return converter, runtime


def _draws(aligner: Cfss | Sdm) -> bool:
    return isinstance(aligner, Cfss) or len(aligner.starts) > 1


def _outputs(model: Model | Detector, max_faces: int, image: Any, box: Any = None) -> Arrays:
    found = detect(model, image, max_faces) if isinstance(model, Detector) else predict(model, image, box)
    return collections.OrderedDict(
        (name, value) for name, value in found._asdict().items() if value is not None
    )


def _convert(converter: Any, function: Callable[..., Arrays], inputs: Arrays) -> bytes:
    """Traces the kernels' plain forms, as the CPU's are for XLA alone, and unrolls loops, which runs faster."""
    names = list(jax.eval_shape(function, **inputs))
    try:
        with as_accelerator(), jax.disable_jit():
            graph = converter.to_onnx(
                lambda *arrays: tuple(function(*arrays).values()),
                [array.shape for array in inputs.values()],
                model_name="facealign",
                opset=_OPSET,
                input_names=list(inputs),
                output_names=names,
            )
    except Exception as error:  # a plugin's method may use any operation
        raise InputError(
            f"this model can't be exported: {type(error).__name__}: {describe(error)[:200]}"
        ) from error
    return graph.SerializeToString()


def _simplified(runtime: Any, graph: bytes) -> bytes:
    """Folds constants and drops what is unused. This level keeps to standard operators, which any runtime has."""
    with tempfile.TemporaryDirectory() as folder:
        options, path = runtime.SessionOptions(), Path(folder, "simplified.onnx")
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 3
        runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return path.read_bytes()
