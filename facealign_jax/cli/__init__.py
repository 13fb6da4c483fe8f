"""The `facealign` command. Each subcommand is a module with its own `FLAGS` and a `run`."""
