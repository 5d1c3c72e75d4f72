"""Runs Hydra, and restates its errors."""

import difflib
import os
import re
import sys
from pathlib import Path

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from cl_bench.cli.catalog import CONFIG_FOLDER, Catalog
from cl_bench.cli.gpus import DRIVER_GPUS
from cl_bench.cli.keys import advise, keys_on_offer
from cl_bench.cli.quoting import quote_arguments, quoted
from cl_bench.cli.resolvers import register_resolvers
from cl_bench.cli.sweep import SWEEP_ID, carry_out, hydra_task, plan
from cl_bench.errors import ConfigError, UserError
from cl_bench.extras import missing_extra
from cl_bench.results import wandb_session
from cl_bench.results.record import ONLINE_PARTS

# A launcher's workers do not inherit the driver's environment.
_PASSED_ON = ("CL_BENCH_DATA_DIR", *wandb_session.PASSED_ON)
_EXTRAS = {"ray": "ray", "submitit_slurm": "slurm", "submitit_local": "slurm", "optuna": "optuna"}


def _for_jobs() -> dict[str, str]:
    """The environment variables that every job gets, wherever it runs."""
    variables = {name: os.environ.get(name) for name in _PASSED_ON}
    variables[SWEEP_ID] = plan.id
    variables[DRIVER_GPUS] = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {name: value for name, value in variables.items() if value is not None}


def launch(
    config_name: str, flags: list[str], arguments: list[str], plugin_folders: dict[str, Path], catalog: Catalog
) -> bool:
    """Returns whether anything ran, as nothing does under flags such as `--cfg`."""
    register_resolvers()
    plan.reset()
    sweeping = "--multirun" in flags or "hydra.mode=MULTIRUN" in arguments
    arguments = quote_arguments(arguments, catalog, sweeping)
    # Hydra then raises its errors, where it would print them and exit.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    own = [f"++hydra.job.env_set.{name}={quoted(value)}" for name, value in _for_jobs().items()]
    if plugin_folders:
        own.append(f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in plugin_folders.values())}]")
    # Hydra's parser takes its overrides only in one unbroken row.
    at = next((i for i, word in enumerate(arguments) if "=" in word and not word.startswith("-")), 0)
    sys.argv[1:] = [*flags, *arguments[:at], *own, *arguments[at:]]
    try:
        hydra.main(str(CONFIG_FOLDER), config_name, version_base="1.3")(hydra_task)()
    except MissingConfigException as error:
        raise _unknown_name(error, catalog) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise _bad_override(error, catalog, online=config_name == "online") from None
    except Exception as error:
        if isinstance(error, UserError) or not plan.outsiders:
            raise
        # Launchers and sweepers share no class of error: a lost job, no cluster, a database that will not open.
        raise UserError(f"{plan.outsiders} stopped the sweep: {str(error).strip() or repr(error)}") from error
    carry_out()
    return bool(plan.jobs or plan.folder)


def _unknown_name(error: MissingConfigException, catalog: Catalog) -> ConfigError:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group.startswith("hydra/") and name in _EXTRAS:
        return missing_extra(_EXTRAS[name])
    if not (options := sorted(catalog.get(group, ())) or error.options):
        return ConfigError(str(error).split("\nConfig search path")[0].strip())
    close = difflib.get_close_matches(name.lower(), options, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ConfigError(f"There is no {group} named '{name}'.{hint} Choose from: {', '.join(options)}.")


def _bad_override(error: Exception, catalog: Catalog, online: bool) -> ConfigError:
    message = str(error)
    if unknown := re.match(r"Could not override '([^']+)'", message):
        key = unknown[1]
        if key in ONLINE_PARTS:
            return ConfigError(f"{key} belongs to the online track: python -m cl_bench online {key}=...")
        adding = f" +{key}=... passes on an option that the YAML does not list." if "." in key else ""
        return ConfigError(f"There is no key {key}. {advise(key, keys_on_offer(catalog, online))}{adding}")
    if unclosed := re.match(r"no viable alternative at input '(\[[^\]]*)'", message):
        return ConfigError(f"The list {unclosed[1]} is not closed. Write it without spaces, or in quotes.")
    if isinstance(error, OverrideParseException) and "=" in error.override:
        key = error.override.partition("=")[0]
        return ConfigError(
            f"Cannot read {error.override}: {message.splitlines()[0].rstrip('.')}. Put quotes round text that has "
            f"brackets, commas or accents, and more for the shell, as in \"{key}=['Age (years)',x]\"."
        )
    if error.__cause__ is not None and message.startswith("Error merging"):
        message = f"{message}: {error.__cause__}"
    return ConfigError(
        " ".join(line for line in message.splitlines() if line and not line.startswith(("    ", "See http")))
    )
