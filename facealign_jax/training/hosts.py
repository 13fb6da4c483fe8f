"""Joining the processes of a run on several hosts."""

import jax

from facealign_jax.errors import InputError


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
        jax.distributed.initialize(coordinator, processes, process, coordinator_bind_address=coordinator)
    except ValueError as error:
        raise InputError(f"can't join the other hosts: {error}") from error
