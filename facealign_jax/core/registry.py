"""The names by which configs and model files refer to features, methods, backbones and losses."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import jax

from facealign_jax.core.errors import InputError

Entry = TypeVar("Entry")
Added = TypeVar("Added")


class Registry(Generic[Entry]):
    """The things of one kind, by name. Looking a name up never imports anything."""

    def __init__(self, kind: str, **built_in: Entry) -> None:
        self._kind, self._entries = kind, dict[str, Any]()
        self._built_in: set[str] = set()
        for name, entry in built_in.items():
            self.register(name)(entry)
        self._built_in.update(built_in)

    def register(self, name: str) -> Callable[[Added], Added]:
        """Gives a decorator that adds its argument under this name, or replaces what the user added before."""
        if name in self._built_in:
            raise InputError(f"{name!r} is a built-in {self._kind}; choose another name")

        def add(entry: Any) -> Any:
            if name in self._entries:
                jax.clear_caches()  # programs know the entry only by its name
            if isinstance(entry, type):
                entry.registered_as = name  # type: ignore[attr-defined]
            self._entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            advice = "import the config file that adds it, or pass that file as --plugin"
            raise InputError(f"the {self._kind} {name!r} is not registered; {advice}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)


def import_file(path: str | os.PathLike[str]) -> ModuleType:
    """Runs a user's Python file, and so registers what it adds."""
    source = Path(path).read_bytes()
    name = f"facealign_config_{zlib.crc32(os.fsencode(Path(path).resolve())):x}"
    module = sys.modules[name] = ModuleType(name)  # its records' annotations are looked up there
    module.__file__ = os.fspath(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{path}: can't be run: {type(error).__name__}: {error}") from error
    return module
