"""facealign: photo in, facial landmarks out.

  facealign predict     find and align the faces in photos and videos
  facealign train       train a model
  facealign evaluate    measure a model's NME on annotated faces
  facealign inspect     check a data set, and draw a contact sheet
  facealign export      write a model as ONNX
  facealign benchmark   time the bundled models against dlib
  facealign check       check and time prediction and training on this accelerator
  facealign reproduce   run the experiments of both papers

Each has its own --help.
"""

import importlib
import logging
import os
import sys
import warnings

import cv2
import jax
from absl import app, flags
from tqdm.contrib.logging import logging_redirect_tqdm

from facealign_jax.cli.compile_cache import keep_programs
from facealign_jax.errors import InputError, describe
from facealign_jax.threads import usable_cores

_COMMANDS = ("predict", "train", "evaluate", "inspect", "export", "benchmark", "check", "reproduce")
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(argv: list[str] | None = None) -> None:
    """Runs the command line, and exits with its status."""
    _configure_libraries()
    # Each command parses its own flags, so absl's global ones get none.
    app.run(lambda _: run((argv or sys.argv)[1:]), argv=sys.argv[:1])


def run(arguments: list[str]) -> int:
    """Runs one command, and returns 0, or 1 after one line for each thing that was wrong."""
    if not arguments or arguments[0] in _HELP:
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        return int(not arguments)
    log = logging.getLogger("facealign_jax")
    log.propagate = False
    log.setLevel(logging.INFO)
    logging.getLogger().setLevel(logging.WARNING)
    try:
        if arguments[0] not in _COMMANDS:
            raise InputError(f"no command {arguments[0]!r}; there are {', '.join(_COMMANDS)}")
        command = importlib.import_module(f"facealign_jax.cli.{arguments[0]}")
        if _HELP & set(arguments):
            print(command.__doc__, command.FLAGS.module_help(command), sep="")
            return 0
        log.handlers = [logging.StreamHandler(sys.stderr)]
        with logging_redirect_tqdm([log]):
            return command.run(arguments[1:])
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, flags.Error) as error:
        print(f"facealign: {describe(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    finally:
        log.handlers = []
    return 1


def silence_opencv() -> None:
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 4.13 moved the function


def _configure_libraries() -> None:
    """Process-wide settings, which suit the command and which importing the package must not make."""
    silence_opencv()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about odd metadata, without the file's name
    # XLA runs one face's small operations on one core, so each core becomes a device.
    if "device_count" not in os.environ.get("XLA_FLAGS", "") and "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", min(usable_cores(), 16))
    keep_programs()
