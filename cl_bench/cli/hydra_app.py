"""Runs Hydra, and restates its errors.

`hydra.main` reads only `sys.argv`, prints its errors and returns nothing, so this drives the object behind it.
"""

import difflib
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from cl_bench.cli import workers
from cl_bench.cli.catalog import CONFIG_FOLDER, ONLINE_GROUPS, Catalog
from cl_bench.cli.gpus import DRIVER_GPUS
from cl_bench.cli.keys import advise, keys_on_offer
from cl_bench.cli.quoting import quote_arguments, quoted
from cl_bench.cli.resolvers import register_resolvers
from cl_bench.cli.sweep import LaunchedJobs, LocalJobs, outsiders
from cl_bench.errors import ConfigError, UserError
from cl_bench.extras import missing_extra
from cl_bench.results import wandb_session

# A launcher's workers do not inherit the driver's environment.
_PASSED_ON = ("CL_BENCH_DATA_DIR", *wandb_session.PASSED_ON)
_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)
_EXTRAS = {"ray": "ray", "submitit_slurm": "slurm", "submitit_local": "slurm", "optuna": "optuna"}


def _for_jobs() -> dict[str, str]:
    """The environment variables that every job gets, wherever it runs."""
    variables = {name: os.environ.get(name) for name in _PASSED_ON}
    variables[DRIVER_GPUS] = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {name: value for name, value in variables.items() if value is not None}


def launch(
    config_name: str, flags: list[str], arguments: list[str], plugin_folders: dict[str, Path], catalog: Catalog
) -> bool:
    """Returns whether anything ran, as nothing does under flags such as `--cfg`."""
    sweeping = "--multirun" in flags or "hydra.mode=MULTIRUN" in arguments
    options = get_args_parser().parse_intermixed_args([*flags, *quote_arguments(arguments, catalog, sweeping)])
    if options.experimental_rerun:
        raise ConfigError("--experimental-rerun is not supported. A run's results.json has the command that made it.")
    if options.resolve and not options.cfg:
        raise ConfigError("--resolve goes with --cfg, as in `--cfg job --resolve`.")
    config_name = options.config_name or config_name
    own = [f"++hydra.job.env_set.{name}={quoted(value)}" for name, value in _for_jobs().items()]
    if plugin_folders:
        own.append(f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in plugin_folders.values())}]")
    overrides = [*own, *options.overrides]
    with _open_hydra(options) as app, _errors_restated(catalog, online=config_name == "online"):
        if _answer_flags(app, config_name, overrides, options):
            return False
        carry_out = _hand_over_jobs(app, config_name, overrides, options.multirun)
    carry_out()
    return True


@contextmanager
def _open_hydra(options: Namespace) -> Iterator[Hydra]:
    version.setbase("1.3")
    register_resolvers()
    search_path = create_config_search_path(options.config_path or str(CONFIG_FOLDER))
    if options.config_dir:
        search_path.prepend("command-line", f"file://{options.config_dir}", SearchPathQuery(provider="schema"))
    app = Hydra.create_main_hydra2(task_name="sweep", config_search_path=search_path)
    try:
        yield app
    finally:
        GlobalHydra.instance().clear()


def _answer_flags(app: Hydra, config_name: str, overrides: list[str], options: Namespace) -> bool:
    """Print what a flag of Hydra's asks for. Returns whether there was one."""
    if options.hydra_help:
        app.hydra_help(config_name, get_args_parser(), options)
    elif options.cfg:
        app.show_cfg(config_name, overrides, options.cfg, options.package, options.resolve)
    elif options.info:
        app.show_info(options.info, config_name, overrides)
    elif options.shell_completion:
        app.shell_completion(config_name, options.overrides)
    else:
        return False
    return True


def _hand_over_jobs(app: Hydra, config_name: str, overrides: list[str], multirun: bool) -> Callable[[], None]:
    """Have Hydra compose the jobs, and launch those that are a launcher's to run. Returns what is left to do."""
    config = app.compose_config(config_name, overrides, RunMode.MULTIRUN, validate_sweep_overrides=False)
    local = LocalJobs()
    if not multirun and config.hydra.mode != RunMode.MULTIRUN:
        app.run(config_name, local.take, overrides)
        return local.run_one
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise ConfigError("torchrun would start the whole sweep in each process. Use -m without it.")
    # Fixed now, as its name has the time in it.
    folder = Path(config.hydra.sweep.dir).absolute()
    overrides = [*overrides, "hydra.mode=MULTIRUN", f"hydra.sweep.dir={quoted(str(folder))}"]
    if not outsiders(config.hydra):
        workers.start_importing(with_torch="stream" not in config)
        app.multirun(config_name, local.take, overrides)
        return local.run_sweep
    launched = LaunchedJobs(folder)
    try:
        app.multirun(config_name, launched.take, overrides)
    except (UserError, *_CONFIG_ERRORS):
        raise
    except Exception as error:
        # Launchers and sweepers share no class of error: a lost job, no cluster, a database that will not open.
        raise UserError(f"{outsiders(config.hydra)} stopped the sweep: {str(error).strip() or repr(error)}") from error
    return launched.collect


@contextmanager
def _errors_restated(catalog: Catalog, online: bool) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        raise _unknown_name(error, catalog) from None
    except _CONFIG_ERRORS as error:
        raise _bad_override(error, catalog, online) from None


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
        if key in ONLINE_GROUPS:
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
