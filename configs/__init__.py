"""The named configs. Each file has a `get_config(variant)`; docs/configs.md explains the keys."""

from pathlib import Path


def named_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
