"""The named configs. Each file has a `get_config(variant)`; docs/training.md explains the keys."""
