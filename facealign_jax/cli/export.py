"""Writes a model or a detector as ONNX, once ONNX Runtime has given the same results with it as JAX.

facealign export --model M --out FILE.onnx [--size 256]
"""

from pathlib import Path

from absl import flags

from facealign_jax.cli.arguments import define_plugin, parse
from facealign_jax.errors import InputError
from facealign_jax.model_files import load
from facealign_jax.onnx_export import export

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "default", "A bundled name, `detector`, or a model file.", FLAGS)
flags.DEFINE_string("out", None, "The .onnx file to write.", FLAGS)
flags.DEFINE_integer("size", 256, "The side of the square image that the graph takes.", flag_values=FLAGS)
flags.DEFINE_integer("max_faces", 4, "For a detector, the number of slots.", flag_values=FLAGS)
define_plugin(FLAGS, __name__)


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("out",))
    if (out := Path(FLAGS.out)).suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: name a .onnx file")
    pixels, onnx_ms, jax_ms = export(load(FLAGS.model), out, FLAGS.size, FLAGS.max_faces)
    print(f"wrote {out}, {out.stat().st_size / 1e6:.1f} MB; ONNX Runtime is within {pixels:.4f} px of JAX")
    print(f"a call takes {onnx_ms:.1f} ms in ONNX Runtime and {jax_ms:.1f} ms in JAX")
    return 0
