"""Frozen dataclasses that JAX can trace. A record, unlike chex's, can have static fields and be exported."""

import collections
import dataclasses
import json
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, dataclass_transform

import chex
import jax
import jax.export
from jaxtyping import PyTree

Record = TypeVar("Record")

_ON_HOST = "_on_host"
# A function that `jax.export` has serialised names its records so, wherever their classes are now.
_SERIALISED = """
features.extractor.FeatureExtractor features.learned.Level features.learned.Pyramid
features.learned.LearnedExtractor geometry.box_maps.BoxMap geometry.pose_map.PoseMap geometry.schemes.Scheme
layers.Linear layers.LowRank methods.cfss.fitting.Cfss methods.cfss.region.AdjustmentPrior
methods.cfss.region.PartEstimator methods.cfss.region.PartLikelihood methods.cfss.region.Posterior
methods.cfss.region.Neighbourhood methods.cfss.search.ShapeSpace methods.cfss.search.SearchStage
methods.confidence.Verifier methods.detector.detection.Detector methods.detector.networks.Block
methods.detector.networks.ProposalNetwork methods.detector.networks.RefinementNetwork methods.encoder.Encoder
methods.learned.network.Step methods.learned.network.LearnedStage methods.learned.passes.Learned
methods.learned.polish.Polish methods.learned.styles.Styles methods.model.Model methods.sdm.DescentStage
methods.sdm.Sdm methods.srd.osrd.Osrd methods.srd.srd.Srd methods.srd.stage.SparseCoder
methods.srd.stage.RelationalStage methods.transfer.head.PointMap methods.transfer.head.ShapeCorrection
methods.transfer.head.LocalRegressors
"""
_SERIALISED_NAMES = {name.rpartition(".")[2]: name for name in _SERIALISED.split()}
_SERIALISED_NAMES["TransferHead"] = "methods.transfer.head.Head"
_definitions: collections.Counter[str] = collections.Counter()


def static(**options: Any) -> Any:
    """Marks a field that is a setting: a number, a string or a tuple of them, and a constant under `jit`."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record(cls: type[Record]) -> type[Record]:
    """Makes a frozen dataclass that is a pytree."""
    return _exportable(jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls)))


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def loadable(cls: type[Record]) -> type[Record]:
    """Makes a record that `placed_on_first_use` can take."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    constants = [field.name for field in dataclasses.fields(frozen) if field.metadata.get("static")]
    children = [field.name for field in dataclasses.fields(frozen) if field.name not in constants]
    keys = list(map(jax.tree_util.GetAttrKey, children))

    def flatten(tree: Record) -> tuple[list[PyTree], tuple[Hashable, ...]]:
        if _ON_HOST in (values := vars(tree)):
            # A new thread is outside any trace or mesh that this one is in.
            with ThreadPoolExecutor(1) as thread:
                placed = thread.submit(jax.device_put, {name: values[name] for name in children})
            values.update(placed.result())
            values.pop(_ON_HOST, None)
        return [values[name] for name in children], tuple(values[name] for name in constants)

    def flatten_with_keys(tree: Record) -> tuple[list[tuple[Hashable, PyTree]], tuple[Hashable, ...]]:
        own, fixed = flatten(tree)
        return list(zip(keys, own, strict=True)), fixed

    def unflatten(fixed: tuple[Hashable, ...], own: Iterable[PyTree]) -> Record:
        return frozen(**dict(zip(constants + children, (*fixed, *own), strict=True)))

    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    return _exportable(frozen)


def placed_on_first_use(tree: Record) -> Record:
    """Has a `loadable` record's NumPy arrays move to the device when JAX first looks into it.

    Moving them at once would start a backend, which a forked process can't use. Left on the host, they would be
    copied in every call.
    """
    vars(tree)[_ON_HOST] = True
    return tree


@dataclass_transform(frozen_default=True)
def settings(cls: type[Record]) -> type[Record]:
    """Makes a record whose fields are all static."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    return _exportable(jax.tree_util.register_dataclass(frozen, [], list(frozen.__annotations__)))


@dataclass_transform(frozen_default=True)
def batch(cls: type[Record]) -> type[Record]:
    """Makes a frozen `chex.dataclass` of arrays with a row a sample, in a way that type checkers follow."""
    return chex.dataclass(cls, frozen=True, mappable_dataclass=False)


def as_tuples(value: Any) -> Any:
    """Turns the lists in a JSON value into tuples."""
    if isinstance(value, dict):
        return {key: as_tuples(each) for key, each in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _exportable(cls: type[Record]) -> type[Record]:
    """Lets `jax.export` serialise a function that takes the record as an argument."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    if cls.__module__.startswith("facealign_jax."):
        name = f"facealign_jax.{_SERIALISED_NAMES.get(cls.__name__, cls.__name__)}"
    _definitions[name] += 1  # a notebook's cell may run again
    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"{name}#{_definitions[name]}",
        serialize_auxdata=lambda constants: json.dumps(constants).encode(),
        deserialize_auxdata=lambda data: as_tuples(json.loads(data)),
    )
