"""Rules for a config's values. Each method and backbone lists the keys that it reads, with their rules."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict


class Number(NamedTuple):
    """A number within bounds and, with `multiple`, a whole multiple of that."""

    low: float = 0
    high: float = 10**9
    multiple: int = 0
    optional: bool = False

    @property
    def example(self) -> float:
        return int(self.low) if self.multiple else float(self.low)

    def demand(self, value: Any) -> str:
        """Says what the value must be, or nothing if it is that."""
        if not isinstance(value, int if self.multiple else int | float):
            return "a whole number" if self.multiple else "a number"
        if not self.low <= value <= self.high:
            return f"from {self.low} to {self.high}"
        return f"a multiple of {self.multiple}" if self.multiple and value % self.multiple else ""


class Choice(NamedTuple):
    """One of some values, which may be a registry's names."""

    options: Iterable[Any]
    optional: bool = False

    @property
    def example(self) -> Any:
        return next(iter(self.options))

    def demand(self, value: Any) -> str:
        return "" if value in self.options else f"one of {', '.join(map(str, self.options))}"


Keys = Mapping[str, Number | Choice]

WHOLE, COUNT = Number(multiple=1), Number(1, 10**5, 1)
FLAG = Choice((False, True))
# A flag and an amount that are off unless the config has them.
OPTION, AMOUNT = FLAG._replace(optional=True), Number(optional=True)


def within(section: str, keys: Keys) -> dict[str, Number | Choice]:
    """Moves the keys into a section of the config."""
    return {f"{section}.{name}": rule for name, rule in keys.items()}


def flat_config(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Lists the values by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= (
            flat_config(value, f"{prefix}{name}.")
            if isinstance(value, ConfigDict)
            else {prefix + name: value}
        )
    return flat
