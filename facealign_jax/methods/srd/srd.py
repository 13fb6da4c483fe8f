"""SRD as a cascade: each stage learns a relational dictionary by the four steps."""

import functools
from typing import ClassVar

from ml_collections import ConfigDict

from facealign_jax.config_keys import Choice, Keys
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.regression import pairs_at_estimate
from facealign_jax.methods.samples import Sample, Split
from facealign_jax.methods.srd.fitting import DICTIONARY_KEYS, Sets, fit_dictionaries
from facealign_jax.methods.srd.stage import RelationalStage
from facealign_jax.pytrees import record


@record
class Srd(Cascade):
    KEYS: ClassVar[Keys] = {**DICTIONARY_KEYS, "learning": Choice(("four_steps", "joint"))}

    stages: tuple[RelationalStage, ...]

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[RelationalStage]:
        encoder = task.fit_encoder(settings, data.train)
        pairs = data.map(functools.partial(pairs_at_estimate, encoder, settings.robustness))
        return fit_dictionaries(task.config, settings, encoder, pairs.map(lambda own: Sets(own, None, own)))
