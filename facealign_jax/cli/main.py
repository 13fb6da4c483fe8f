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

from absl import app, flags
from tqdm.contrib.logging import logging_redirect_tqdm

from facealign_jax.cli.process import configure_process
from facealign_jax.core.errors import InputError, describe
from facealign_jax.core.registry import import_file

_COMMANDS = ("predict", "train", "evaluate", "inspect", "export", "benchmark", "check", "reproduce")
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(argv: list[str] | None = None) -> None:
    """Runs the command line, and exits with its status."""
    configure_process()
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


def define_plugin(values: flags.FlagValues, module: str) -> None:
    """Adds `--plugin`, whose files `parse` runs."""
    text = "A config file to run first, which adds the model's feature, method or backbone."
    flags.DEFINE_multi_string("plugin", [], text, values, module_name=module)


def parse(
    values: flags.FlagValues,
    arguments: list[str],
    required: tuple[str, ...] = (),
    inputs: bool = False,
    known_only: bool = False,
) -> list[str]:
    """Sets the flags, and returns the other arguments if the command takes `inputs` or further flags."""
    values.unparse_flags()
    rest = values(["facealign", *arguments], known_only)[1:]
    if rest and not (inputs or known_only):
        raise InputError(f"unexpected argument {rest[0]!r}; see --help")
    if missing := [f"--{name}" for name in required if not values[name].value]:
        raise InputError(f"{' and '.join(missing)} must be given; see --help")
    for path in getattr(values, "plugin", ()):
        import_file(path)
    return rest
