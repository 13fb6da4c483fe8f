"""Rules for a config's values. Each recipe and backbone lists the keys that it reads, with their rules."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict


class Number(NamedTuple):
    """A number within bounds and, with `multiple`, a whole multiple of that."""

    low: float = 0
    high: float = 10**9
    multiple: int = 0

    @property
    def example(self) -> float:
        return int(self.low) if self.multiple else float(self.low)

    def demand(self, value: object) -> str:
        """Says what the value must be, or nothing if it is that."""
        if not isinstance(value, int | float) or (self.multiple and isinstance(value, float)):
            return "a whole number" if self.multiple else "a number"
        if not self.low <= value <= self.high:
            return f"from {self.low} to {self.high}"
        return f"a multiple of {self.multiple}" if self.multiple and value % self.multiple else ""


class Choice(NamedTuple):
    """One of some values, which may be a registry's names."""

    options: Iterable[object]

    @property
    def example(self) -> object:
        return next(iter(self.options))

    def demand(self, value: object) -> str:
        return "" if value in self.options else f"one of {', '.join(map(str, self.options))}"


Keys = Mapping[str, Number | Choice]

WHOLE, COUNT = Number(multiple=1), Number(1, 10**5, 1)
FLAG = Choice((False, True))
AMOUNT, SHARE = Number(), Number(0, 1)


def within(section: str, keys: Keys) -> dict[str, Number | Choice]:
    """Moves the keys into a section of the config."""
    return {f"{section}.{name}": rule for name, rule in keys.items()}


def section(config: ConfigDict, name: str, keys: Keys) -> Keys:
    """Gives the keys of a section that the config may turn off with `None`."""
    return within(name, keys) if isinstance(config.get(name), ConfigDict) else {name: Choice([None])}


def flat_config(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Lists the values by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        key = prefix + name
        flat |= flat_config(value, f"{key}.") if isinstance(value, ConfigDict) else {key: value}
    return flat
