"""Writing a model as ONNX, and checking the result in ONNX Runtime against JAX."""

import collections
import functools
import importlib
import tempfile
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError, describe
from facealign_jax.core.platforms import as_accelerator, exact, float32
from facealign_jax.detector.detection import Detector, detect
from facealign_jax.model.prediction import Model, predict

Arrays = dict[str, Any]

MOST_FACES = 64
# The largest difference from JAX that an output may have: in pixels, in degrees, or else as a probability.
_TOLERANCES, _PROBABILITY_TOLERANCE = {"points": 0.05, "boxes": 0.05, "rolls": 0.05}, 0.002
_OPSET, _TIMED_RUNS = 21, 15


class Agreement(NamedTuple):
    """The largest difference in pixels between ONNX Runtime and JAX, and the time of a call of each."""

    pixels: float
    onnx_ms: float
    jax_ms: float


def export(model: Model | Detector, path: Path, views: Sequence[Arrays], max_faces: int) -> Agreement:
    """Writes the graph, unless ONNX Runtime's defaults give other results than JAX on some `image` and `box`."""
    if not 1 <= max_faces <= MOST_FACES:
        raise InputError(f"a detector has from 1 to {MOST_FACES} slots, not {max_faces}")
    if isinstance(model, Model) and model.aligner.is_random:
        raise InputError(f"{model.method} can't be exported, as it draws random shapes; export a learned one")
    converter, runtime = _libraries()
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
                cause = f"ONNX Runtime's {name} differ from JAX's by up to {difference:.3g}"
                raise InputError(f"nothing was written, as {cause}")
            pixels = max(pixels, difference) if name in ("points", "boxes") else pixels
    calls = (lambda: session.run(None, inputs[0]), lambda: jax.device_get(function(**inputs[0])))
    times = (timeit.repeat(call, repeat=_TIMED_RUNS, number=1) for call in calls)
    return Agreement(pixels, *(1e3 * np.median(seconds) for seconds in times))


def _libraries() -> tuple[ModuleType, ModuleType]:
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


def _outputs(model: Model | Detector, max_faces: int, image: Array, **box: Array) -> Arrays:
    if isinstance(model, Detector):
        return collections.OrderedDict(detect(model, image, max_faces)._asdict())
    found = predict(model, image, box["box"])
    return collections.OrderedDict((name, own) for name, own in found._asdict().items() if own is not None)


def _convert(converter: ModuleType, function: Callable[..., Arrays], inputs: Arrays) -> bytes:
    """Traces the kernels' plain forms, as the CPU's are for XLA alone, and unrolls loops, which runs faster."""
    names = list(jax.eval_shape(function, **inputs))
    try:
        with as_accelerator(), jax.disable_jit():
            graph = converter.to_onnx(
                lambda *arrays: tuple(function(**dict(zip(inputs, arrays, strict=True))).values()),
                [array.shape for array in inputs.values()],
                model_name="facealign",
                opset=_OPSET,
                input_names=list(inputs),
                output_names=names,
            )
    except Exception as error:  # a plugin's method may use any operation
        cause = f"{type(error).__name__}: {describe(error)[:200]}"
        raise InputError(f"this model can't be exported: {cause}") from error
    return graph.SerializeToString()


def _simplified(runtime: ModuleType, graph: bytes) -> bytes:
    """Folds constants and drops what is unused. This level keeps to standard operators, which any runtime has."""
    with tempfile.TemporaryDirectory() as folder:
        options, path = runtime.SessionOptions(), Path(folder, "simplified.onnx")
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 3
        runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return path.read_bytes()
