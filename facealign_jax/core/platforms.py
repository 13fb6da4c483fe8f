"""What differs between a CPU and an accelerator: the forms of kernels, and the precision of products."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import jax.experimental
from jaxtyping import PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_simulating = False


def is_accelerator() -> bool:
    return _simulating or jax.default_backend() != "cpu"


@contextlib.contextmanager
def as_accelerator() -> Iterator[None]:
    """Makes a CPU take an accelerator's branches, so that they can be checked without one."""
    global _simulating
    before, _simulating = _simulating, True
    jax.clear_caches()
    try:
        yield
    finally:
        _simulating = before
        jax.clear_caches()


def by_platform(*arrays: jax.Array, cpu: Callable[..., Result], plain: Callable[..., Result]) -> Result:
    """Applies the form for the platform that the program is compiled or exported for."""
    return plain(*arrays) if _simulating else jax.lax.platform_dependent(*arrays, cpu=cpu, default=plain)


def exact(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs the function's matrix products in float32, where a GPU would use TF32 and a TPU bfloat16."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapper


def float32() -> contextlib.AbstractContextManager[object]:
    """Turns JAX's 64-bit mode off for a while."""
    switches: Any = jax if jax.__version_info__ >= (0, 8) else jax.experimental
    return switches.enable_x64(False)


def auto_sharded(function: Callable[..., Result]) -> Callable[..., Result]:
    """Leaves the sharding inside the function to the compiler, where its arguments have explicit mesh axes.

    JAX has no explicit rules for the gathers and loops that a face takes. Its results are whole on each device,
    but for the axis that `vmap` adds, which stays sharded.
    """

    @functools.wraps(function)
    def wrapper(*args: PyTree) -> Result:
        arrays = (leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array))
        meshes = (jax.typeof(array).sharding.mesh for array in arrays)
        if not (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)):
            return function(*args)
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(*args)

    return wrapper
