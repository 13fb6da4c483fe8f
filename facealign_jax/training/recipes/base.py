"""The training interface. `train` knows a method only as a `Recipe`."""

import abc
import dataclasses
import logging
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import jax
from ml_collections import ConfigDict

from facealign_jax.core.batching import Store
from facealign_jax.core.config_keys import AMOUNT, COUNT, FLAG, WHOLE, Keys, Number
from facealign_jax.core.errors import InputError
from facealign_jax.core.pytrees import as_tuples
from facealign_jax.data.faces import Data
from facealign_jax.model.files import PathLike, Trained, load, save
from facealign_jax.model.flat import fingerprint
from facealign_jax.training.old_workdirs import Habits
from facealign_jax.training.workdir import MODEL_FILE, claim

Material = TypeVar("Material")
DESCENT_KEYS: Keys = {
    "updates": Number(1, 10**7, 1),
    "rounds": COUNT,
    **dict.fromkeys(("learning_rate", "weight_decay"), AMOUNT),
    "warm_start": FLAG,
}
# At the rate that suits random weights, the first steps would undo what the initial model knows.
_WARM_RATE = 0.1
# On a CPU a program holds about 40 memory maps, and a fit adds up to 8,000. Past Linux's 65,530, XLA crashes.
_MOST_PROGRAMS = 500
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Run:
    """The arguments of `train`, checked and loaded. Without `keeps_model`, the workdir is a temporary one."""

    config: ConfigDict
    init: Trained | None
    data: Data
    validation: Data | None
    backgrounds: list[Path]
    scheme_file: Path | None
    cross_validation: int | None
    check_labels: bool
    store: Store
    workdir: Path
    keeps_model: bool

    @property
    def habits(self) -> Habits:
        return Habits.of(self.workdir)

    def keep(self, model: Trained, name: str) -> None:
        if self.keeps_model and jax.process_index() == 0:
            save(model, path := self.workdir / name)
            log.info(
                "wrote %s%s", path, ", which inherits the terms of its initial model" if self.init else ""
            )


class Recipe(abc.ABC, Generic[Material]):
    """How a method is trained: the keys that it reads, what it can start from, its data, and its fit."""

    KEYS: ClassVar[Keys] = {
        **{"seed": Number(0, 65535, 1), "batch_size": COUNT, "augment.roll": AMOUNT},
        **{"data.max_faces": WHOLE, "data.validation_share": Number(0.001, 0.9)},
    }
    # The config keys that give a network its shape, if a descent can go on from a trained one.
    SHAPE_KEYS: tuple[str, ...] = ()

    def config_keys(self, config: ConfigDict) -> Keys:
        """Gives `KEYS`, and those that depend on the values of these."""
        return self.KEYS

    @abc.abstractmethod
    def check(self, config: ConfigDict) -> None:
        """Refuses a config for what the rules of single keys can't say."""

    def start_from(
        self, config: ConfigDict, init: Trained | PathLike | None
    ) -> tuple[ConfigDict, Trained | None]:
        """Loads the initial model. A config that isn't a resumed run's gets its network, and a lower rate."""
        if init is None:
            return config, None
        own = (model := load(init)).config
        if not self.SHAPE_KEYS or own["method"] != config.method:
            advice = "leave out the config, and the model is transferred to your landmarks"
            raise InputError(f"{config.method} can't go on from a model of {own['method']}; {advice}")
        if config.warm_start:
            return config, model
        values = {key: value for key, value in config.to_dict().items() if key not in self.SHAPE_KEYS}
        values |= {key: as_tuples(own[key]) for key in self.SHAPE_KEYS if key in own}
        values |= {"warm_start": True, "learning_rate": _WARM_RATE * config.learning_rate}
        return ConfigDict(values), model

    @abc.abstractmethod
    def read(self, run: Run) -> tuple[Material, dict[str, object]]:
        """Reads and checks what the run learns from, and gives what tells it from any other data."""

    @abc.abstractmethod
    def fit(self, run: Run, material: Material) -> Trained:
        """Fits the model, or goes on from the workdir's checkpoints."""

    def fit_in_workdir(self, run: Run, material: Material, identity: dict[str, object]) -> Trained:
        """Claims the workdir, and leaves the model there. Data that can't be used has been refused by now."""
        init = {"init": fingerprint(run.init)} if run.init else {}
        with claim(run.workdir, run.config, identity | init | run.habits.identity()):
            run.keep(model := self.fit(run, material), MODEL_FILE)
        return model


def release_programs() -> None:
    """Clears JAX's caches if they hold many programs. Those that are needed again are compiled again."""
    if len(jax.local_devices()[0].client.live_executables()) > _MOST_PROGRAMS:
        jax.clear_caches()
