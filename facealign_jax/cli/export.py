"""Writes a model or a detector as ONNX, once ONNX Runtime has given the same results with it as JAX.

facealign export --model M --out FILE.onnx [--size 256]
"""

from pathlib import Path

from absl import flags

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.core.errors import InputError
from facealign_jax.evaluation.hardware import portrait_view
from facealign_jax.model.files import load
from facealign_jax.model.onnx import export

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "default", "A bundled name, `detector`, or a model file.", FLAGS)
flags.DEFINE_string("out", None, "The .onnx file to write.", FLAGS)
flags.DEFINE_integer("size", 256, "The side of the square image that the graph takes.", flag_values=FLAGS)
flags.DEFINE_integer("max_faces", 4, "For a detector, the number of slots.", flag_values=FLAGS)
define_plugin(FLAGS, __name__)
_SIZES = range(64, 2049)
# The checked pictures, as the arguments of `portrait_view`. The last face is cut by the border.
_VIEWS = ((0.45,), (0.3, 20, (0.35, 0.6)), (0.7, -12), (0.5, 5, (0.8, 0.3)))


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("out",))
    if (out := Path(FLAGS.out)).suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: name a .onnx file")
    if FLAGS.size not in _SIZES:
        raise InputError(f"the size must be from {_SIZES[0]} to {_SIZES[-1]} px, not {FLAGS.size}")
    views = [portrait_view(FLAGS.size, *view)._asdict() for view in _VIEWS]
    pixels, onnx_ms, jax_ms = export(load(FLAGS.model), out, views, FLAGS.max_faces)
    print(f"wrote {out}, {out.stat().st_size / 1e6:.1f} MB; ONNX Runtime is within {pixels:.4f} px of JAX")
    print(f"a call takes {onnx_ms:.1f} ms in ONNX Runtime and {jax_ms:.1f} ms in JAX")
    return 0
