"""Flag parsing that the commands share."""

from absl import flags

from facealign_jax.errors import InputError


def parse(
    values: flags.FlagValues, arguments: list[str], required: tuple[str, ...] = (), inputs: bool = False
) -> list[str]:
    """Sets the flags, and returns the other arguments if the command takes `inputs`."""
    values.unparse_flags()
    rest = values(["facealign", *arguments])[1:]
    if rest and not inputs:
        raise InputError(f"unexpected argument {rest[0]!r}; see --help")
    if missing := [f"--{name}" for name in required if not values[name].value]:
        raise InputError(f"{' and '.join(missing)} must be given; see --help")
    return rest
