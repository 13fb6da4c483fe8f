"""Getting the hardware for a run: its platform, and its processes on several hosts."""

import os
import signal

import jax

from facealign_jax.errors import InputError


def choose_platform(platform: str) -> None:
    """Tells JAX which backends to start. It must come before `join_hosts`."""
    # A named backend must start, and only one of CUDA and ROCm can. So for a GPU, JAX tries all that it has.
    jax.config.update("jax_platforms", {"gpu": "", "tpu": "tpu,cpu", "cpu": "cpu"}[platform])


def require_platform(platform: str) -> None:
    """Raises `InputError` unless JAX runs on this platform. It must come after `join_hosts`."""
    try:
        found = f"it found only the {jax.default_backend()}" if jax.default_backend() != platform else ""
    except RuntimeError as error:
        found = str(error)
    if found:
        raise InputError(
            f"JAX has no {platform.upper()} here ({found}); check the driver, and JAX's plugin for it"
        )


def join_hosts(cluster: bool, coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Calls `jax.distributed.initialize` if asked to. On a `cluster`, JAX numbers the processes."""
    if not cluster and (coordinator, processes, process) == (None, None, None):
        return
    numbered = processes is not None and process is not None and process < processes
    if coordinator is None or not (cluster or numbered):
        raise InputError(
            "several hosts need --coordinator, and --cluster or --processes and a --process below that"
        )
    if not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator takes HOST:PORT, not {coordinator}")
    try:
        # Left alone, the coordinator would listen on every interface.
        address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator
        # Inside a Slurm or MPI job, JAX would otherwise give each process a single GPU.
        detection = None if cluster else "deactivate"
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            coordinator_bind_address=address,
            cluster_detection_method=detection,
        )
    except ValueError as error:
        raise InputError(f"can't join the other hosts: {error}") from error
    # JAX now catches SIGTERM for a pre-emption protocol. A run resumes from its checkpoints, so it can just end.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
