"""`train`, which hands its arguments to the recipe of the config's method."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from facealign_jax.core.batching import Store
from facealign_jax.core.errors import InputError
from facealign_jax.core.platforms import float32
from facealign_jax.data.faces import Data
from facealign_jax.model.files import PathLike, Trained
from facealign_jax.training.config_files import check_config, choose_config, with_all_keys
from facealign_jax.training.recipes import recipe_for
from facealign_jax.training.recipes.base import Run


def train(
    config: ConfigDict | PathLike | None = None,
    data: Data = (),
    workdir: PathLike | None = None,
    backgrounds: PathLike | Sequence[PathLike] | None = None,
    cache: PathLike | None = None,
    scheme_file: PathLike | None = None,
    device_memory: float | None = None,
    validation: Data | None = None,
    init: Trained | PathLike | None = None,
    cross_validation: int | None = None,
    check_labels: bool = True,
) -> Trained:
    """Trains a `Model`, or a `Detector` if the config is one's, on all devices, or resumes the run in `workdir`.

    Args:
        config: A config, or what `load_config` takes. With `init` it may be left out.
        data: A `Dataset`, a data set's folder or list file, or a list of those with the same landmarks.
        workdir: Gets the model, the config, the log and the checkpoints. Without one, nothing is left on disk.
        backgrounds: One or more folders of face-free images, for the photos that have no room for a background.
        cache: Gets the crop cache and the scratch files, in place of `workdir/cache`.
        scheme_file: A JSON file that describes the landmarks, if they follow no built-in scheme.
        device_memory: The megabytes of samples and features to keep on each device. The rest go to disk.
        validation: More faces, like `data`, that only validate and calibrate the model and fit its head pose.
        init: A model to start from, or what `load` takes. The result inherits its terms of use.
        cross_validation: The number of trials that measure the error, before a fit to all faces, or 0 to split
            off validation faces. By default there are trials for under 200 photos without `validation`.
        check_labels: Whether labels are refused or left out if they don't follow the faces that a model finds.
    """
    config = check_config(choose_config(config, init is not None))
    recipe = recipe_for(config)
    config, init = recipe.start_from(config, init)
    if cross_validation is not None and (cross_validation < 0 or cross_validation == 1):
        raise InputError(f"cross-validation needs 2 trials or more, or 0 for none, not {cross_validation}")
    backgrounds = [backgrounds] if isinstance(backgrounds, str | os.PathLike) else backgrounds or []
    with float32(), contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
        run = Run(
            config=with_all_keys(config),
            init=init,
            data=data,
            validation=validation,
            backgrounds=list(map(Path, backgrounds)),
            scheme_file=Path(scheme_file) if scheme_file else None,
            cross_validation=cross_validation,
            check_labels=check_labels,
            store=Store(Path(cache or Path(folder, "cache")), device_memory and 1e6 * device_memory),
            workdir=Path(folder),
            keeps_model=bool(workdir),
        )
        return recipe.fit_in_workdir(run, *recipe.read(run))
