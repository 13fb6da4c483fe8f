"""A run's checkpoints. Only the first process writes them."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import chex
import jax
import numpy as np
from jax.experimental import multihost_utils

from facealign_jax.errors import InputError
from facealign_jax.files import visible_files
from facealign_jax.model_files.container import read_flat, write_flat
from facealign_jax.model_files.flat import Flat, flatten, is_array

Tree = TypeVar("Tree")

log = logging.getLogger(__name__)


class Checkpointer:
    def __init__(self, workdir: Path) -> None:
        self._folder = workdir / "checkpoints"
        # Listed before anyone writes, so that all processes skip the same steps.
        self._saved = {path.stem for path in visible_files(self._folder, ".safetensors")}
        if np.ptp(multihost_utils.process_allgather(np.int32(len(self._saved)))):
            raise InputError(f"{workdir}: to resume, every host must see the same checkpoints there")

    def restore_or_fit(self, name: str, restore: Callable[[Flat], Tree], fit: Callable[[], Tree]) -> Tree:
        """Restores what an interrupted run saved under this name, or else fits and saves it."""
        path = self._folder / f"{name}.safetensors"
        if name in self._saved:
            flat = {
                name: jax.device_put(own) if is_array(own) else own for name, own in read_flat(path).items()
            }
            try:
                result = restore(flat)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{path}: does not fit this run ({error}); delete it to fit it again"
                ) from error
            log.info("%s: resumed from its checkpoint", name)
            return result
        result = fit()
        try:
            chex.assert_tree_all_finite(jax.device_get(result))
        except AssertionError:
            raise InputError(
                f"{name} has weights that aren't finite: check the data, or regularise more"
            ) from None
        if jax.process_index() == 0:
            write_flat(path, flatten(result))
        return result


def restore_like(template: Any, flat: Flat) -> Any:
    """Fills a tree's arrays from a checkpoint. Format 1 numbered them, in the same order."""
    paths, structure = jax.tree.flatten_with_path(template)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
    if "0" in flat:
        names = list(map(str, range(len(flat))))
    return jax.tree.unflatten(structure, [flat[name] for name in names])
