"""The command line's cache of programs. JAX's own spares compiling, but tracing would still take a second."""

import contextlib
import functools
import glob
import hashlib
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from facealign_jax.files import replacing, user_cache


def keep_programs() -> None:
    """Turns the cache on for this process, unless the user has given JAX a folder of their own."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only home only costs time
            _folder().mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(_folder()))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
            _discard_torn_entries()


def _discard_torn_entries() -> None:
    """JAX warns of an entry that it can't read, and never replaces it. Once that is deleted, it writes anew."""
    show = warnings.showwarning

    def showwarning(message: Warning | str, *arguments: Any, **named: Any) -> None:
        if not (torn := re.match(r"Error \w+ persistent compilation cache entry for '(.+?)'", str(message))):
            return show(message, *arguments, **named)
        with contextlib.suppress(OSError):
            for entry in _folder().glob(f"{glob.escape(torn[1])}-*"):
                entry.unlink()

    warnings.filterwarnings("always", r"Error \w+ persistent compilation cache entry")
    warnings.showwarning = showwarning


def traced_once(function: Any, *arguments: Any, **named: Any) -> Callable[..., Any]:
    """A jitted function of this package, for arguments of these shapes: from the cache, if that is on."""
    flags = jax.config.values
    if flags["jax_compilation_cache_dir"] != str(_folder()):
        return function
    shapes = jax.tree.flatten(jax.tree.map(jax.typeof, (arguments, named)))
    identity = (function.__name__, shapes, jax.__version__, jax.default_backend(), flags["jax_enable_x64"])
    path = _folder() / f"{hashlib.sha256(_source() + repr(identity).encode()).hexdigest()}.traced"
    with contextlib.suppress(OSError):
        checksum, _, program = path.read_bytes().partition(b"\n")
        if checksum == _checksum(program):
            return _loaded(program)
    program = bytes(jax.export.export(function)(*arguments, **named).serialize())
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(_checksum(program) + b"\n" + program)
    return _loaded(program)


def _folder() -> Path:
    return user_cache() / "compiled"


def _checksum(program: bytes) -> bytes:
    return hashlib.sha256(program).hexdigest().encode()


@functools.cache
def _source() -> bytes:
    """An upgrade or an edit must not run the old program."""
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


@functools.lru_cache(maxsize=16)
def _loaded(program: bytes) -> Callable[..., Any]:
    return jax.jit(jax.export.deserialize(bytearray(program)).call)
