"""Hydra and the subcommands: the only code that knows the config tree."""
