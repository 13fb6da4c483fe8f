"""Settings of the whole process, which suit a command and which importing the package must not make."""

import contextlib
import glob
import os
import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import jax

from facealign_jax.core.errors import InputError
from facealign_jax.data.folders import user_cache
from facealign_jax.data.threads import usable_cores


def silence_opencv() -> None:
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 4.13 moved the function


def configure_process() -> None:
    """Quietens the libraries, makes each core a device, and keeps compiled programs."""
    silence_opencv()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about odd metadata, without the file's name
    # XLA runs one face's small operations on one core, so each core becomes a device.
    if "device_count" not in os.environ.get("XLA_FLAGS", "") and "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", min(usable_cores(), 16))
    keep_programs()


def keep_programs() -> None:
    """Turns the cache on for this process, unless the user has given JAX a folder of their own."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only home only costs time
            _folder().mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(_folder()))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
            _discard_torn_entries()


def forget_programs() -> None:
    """Turns it off again, for a run of several processes.

    Only the first would write to it. If that one then found a program that the others must compile, they would
    wait for ever for its share of the GPU's autotuning.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", None)


def _discard_torn_entries() -> None:
    """Deletes each cache entry that JAX warns it can't read, since JAX never replaces one itself."""
    show = warnings.showwarning

    def showwarning(message: Warning | str, *arguments: Any, **named: Any) -> None:
        if not (torn := re.match(r"Error \w+ persistent compilation cache entry for '(.+?)'", str(message))):
            return show(message, *arguments, **named)
        with contextlib.suppress(OSError):
            for entry in _folder().glob(f"{glob.escape(torn[1])}-*"):
                entry.unlink()

    warnings.filterwarnings("always", r"Error \w+ persistent compilation cache entry")
    warnings.showwarning = showwarning


def _folder() -> Path:
    return user_cache() / "compiled"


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
        raise InputError(f"JAX has no {platform.upper()} here ({found}); check the driver and JAX's plugin")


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


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[Callable[[], None]]:
    """Turns Ctrl-C, SIGTERM and a closed terminal into `SystemExit`, so that clean-up code runs.

    Python drops an exception that is raised in a destructor, so loops also call the function that this gives.
    """
    received: list[int] = []

    def check() -> None:
        if received:
            raise SystemExit(128 + received[0])

    def handle(number: int, _: object) -> None:
        received.append(number)
        check()

    with contextlib.ExitStack() as stack:
        for name in (
            ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
        ):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield check
