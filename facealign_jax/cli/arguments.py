"""Flag parsing that the commands share."""

from absl import flags

from facealign_jax.errors import InputError
from facealign_jax.registry import import_file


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
