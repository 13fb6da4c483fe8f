"""One recipe a method. This is the only place that knows them by name."""

from ml_collections import ConfigDict

from facealign_jax.core.errors import InputError
from facealign_jax.model.prediction import METHODS
from facealign_jax.training.recipes.base import Recipe
from facealign_jax.training.recipes.cascade import CascadeRecipe
from facealign_jax.training.recipes.cfss import CfssStages
from facealign_jax.training.recipes.detector import DetectorRecipe
from facealign_jax.training.recipes.learned import LearnedRecipe
from facealign_jax.training.recipes.sdm import SdmStages
from facealign_jax.training.recipes.srd import OsrdStages, SrdStages
from facealign_jax.training.recipes.transfer import TransferRecipe
from facealign_jax.training.stagewise import Stagewise

_BUILT_IN: dict[str, Recipe] = {
    "sdm": CascadeRecipe(SdmStages),
    "srd": CascadeRecipe(SrdStages),
    "osrd": CascadeRecipe(OsrdStages),
    "cfss": CascadeRecipe(CfssStages),
    "learned": LearnedRecipe(),
    "transfer": TransferRecipe(),
    "detector": DetectorRecipe(),
}


def recipe_for(config: ConfigDict) -> Recipe:
    """Gives the recipe of the config's method, which may be a plugin's `Cascade`."""
    plugins = {name: method for name in METHODS if issubclass(method := METHODS[name], Stagewise)}
    recipes = _BUILT_IN | {name: CascadeRecipe(method) for name, method in plugins.items()}
    if "method" not in config:
        raise InputError("training needs config.method, which this config lacks")
    if config.method not in list(recipes):
        raise InputError(f"config.method must be one of {', '.join(recipes)}, not {config.method!r}")
    return recipes[config.method]
