"""Keeping the compiled programs of many fits from piling up in one process."""

import jax

# On a CPU a program holds about 40 memory maps, and a fit adds up to 8,000. Past Linux's 65,530, XLA crashes.
_MOST_PROGRAMS = 500


def release_programs() -> None:
    """Clears JAX's caches if they hold many programs. Those that are needed again are compiled again."""
    if len(jax.local_devices()[0].client.live_executables()) > _MOST_PROGRAMS:
        jax.clear_caches()
