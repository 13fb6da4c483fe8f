"""The command line's use of JAX's cache of compiled programs."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from facealign_jax.files import user_cache


def keep_programs() -> None:
    """Turns the cache on for this process, unless the user has given JAX a folder of their own."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only home only costs time
            _folder().mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(_folder()))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
            _discard_torn_entries()


def forget_programs() -> None:
    """Turns it off again, for a run of several processes.

    Only the first would write to it. If that one then found a program that the others must compile, they would
    wait for ever for its share of the GPU's autotuning.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", None)


def _discard_torn_entries() -> None:
    """Deletes each cache entry that JAX warns it can't read, since JAX never replaces one itself."""
    show = warnings.showwarning

    def showwarning(message: Warning | str, *arguments: Any, **named: Any) -> None:
        if not (torn := re.match(r"Error \w+ persistent compilation cache entry for '(.+?)'", str(message))):
            return show(message, *arguments, **named)
        with contextlib.suppress(OSError):
            for entry in _folder().glob(f"{glob.escape(torn[1])}-*"):
                entry.unlink()

    warnings.filterwarnings("always", r"Error \w+ persistent compilation cache entry")
    warnings.showwarning = showwarning


def _folder() -> Path:
    return user_cache() / "compiled"
