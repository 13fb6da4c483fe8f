"""The named configs. Each file has a `get_config(variant)`; docs/configs.md explains the keys."""
