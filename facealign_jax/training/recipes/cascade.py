"""The recipe of both papers' methods, and of plugins: a cascade is fitted one stage after another."""

import functools
from typing import get_args, get_type_hints

from ml_collections import ConfigDict

from facealign_jax.cascade.samples import CrossFitted, weigh_data_sets
from facealign_jax.core.config_keys import COUNT, Keys, Number, section
from facealign_jax.core.errors import InputError
from facealign_jax.model.flat import Flat, unflatten
from facealign_jax.model.prediction import METHODS, Model
from facealign_jax.training.recipes.landmarks import Fit, LandmarkRecipe, Scored
from facealign_jax.training.sampling import occlusion_sets
from facealign_jax.training.stagewise import ENCODER_KEYS, Stagewise, advance_split, stage_settings
from facealign_jax.training.workdir import Checkpointer


class CascadeRecipe(LandmarkRecipe):
    """Fits each stage on the shapes that the stages before it leave."""

    def __init__(self, method: type[Stagewise]) -> None:
        self._method = method

    def config_keys(self, config: ConfigDict) -> Keys:
        own = {"refine_from": COUNT, "stages.occlusion_set_weight": Number(1e-3, 1e3)}
        confidence = section(config, "confidence", ENCODER_KEYS)
        return {**self.KEYS, **own, **confidence, **self._method.config_keys(config)}

    def check(self, config: ConfigDict) -> None:
        super().check(config)
        if config.confidence is None:
            raise InputError(f"{config.method} needs config.confidence, which this config lacks")

    def fit_once(self, fit: Fit) -> tuple[Model, Scored]:
        method, checkpointer = self._method, Checkpointer(fit.run.workdir)
        task, data, _ = fit.prepare()
        kinds = get_type_hints(METHODS[task.config.method])["stages"]
        marking = occlusion_sets(fit.corpus.faces)

        def restore(flat: Flat) -> CrossFitted:
            full = unflatten(get_args(kinds)[0], flat, "full")
            return CrossFitted(full, unflatten(kinds, flat, "out_of_fold"))

        stages, moved = [], data.map(functools.partial(method.start, task))
        for settings in stage_settings(task.config):
            folds = tuple(weigh_data_sets(own, marking, settings.occlusion_set_weight) for own in moved.folds)
            fit_stage = functools.partial(method.fit_stage, task, settings, moved._replace(folds=folds))
            fitted = checkpointer.restore_or_fit(f"stage_{settings.number}", restore, fit_stage)
            moved = advance_split(method, task, fitted, settings.number, moved)
            fit.curves.report(settings.number, moved)
            stages.append(fitted.full)
        return fit.model_of(method.assemble(task, tuple(stages), data), task, data, checkpointer)
