"""Training a cascade, one stage after another."""

import functools
from typing import Any, get_args, get_type_hints

from facealign_jax.methods.cascade import Cascade, Task, advance_split, stage_settings
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.samples import Sample, Split, weigh_sources
from facealign_jax.model_files.flat import Flat, unflatten
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.curves import NmeCurves


def fit_cascade(
    method: type[Cascade], task: Task, data: Split[Sample], checkpointer: Checkpointer, curves: NmeCurves
) -> Cascade:
    """Fits each stage on the shapes that the stages before it leave."""

    def restore(flat: Flat) -> CrossFitted[Any]:
        kind = get_type_hints(method)["stages"]
        return CrossFitted(unflatten(get_args(kind)[0], flat, "full"), unflatten(kind, flat, "out_of_fold"))

    stages, moved = [], data.map(functools.partial(method.start, task))
    for settings in stage_settings(task.config):
        weighted = weigh_sources(moved, task.occlusion_sets, settings.get("occlusion_set_weight", 1))
        fit = functools.partial(method.fit_stage, task, settings, weighted)
        fitted = checkpointer.restore_or_fit(f"stage_{settings.number}", restore, fit)
        moved = advance_split(method, task, fitted, settings.number, moved)
        curves.report(settings.number, moved)
        stages.append(fitted.full)
    return method.assemble(task, tuple(stages), data)
