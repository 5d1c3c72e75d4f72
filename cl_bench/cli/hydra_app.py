"""Runs Hydra, and restates its errors."""

import difflib
import os
import re
import sys

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from cl_bench.cli.catalog import CONFIG_FOLDER
from cl_bench.cli.job import run_job
from cl_bench.cli.resolvers import register_resolvers
from cl_bench.errors import ConfigError, DataError


def launch(arguments: list[str]) -> None:
    register_resolvers()
    # Hydra then raises its errors, where it would print them and exit.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv[1:] = arguments
    try:
        hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(run_job)()
    except MissingConfigException as error:
        raise _unknown_name(error) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise _bad_override(error) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot use {error.filename}: {error.strerror}.") from error


def _unknown_name(error: MissingConfigException) -> ConfigError:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if not error.options:
        return ConfigError(str(error).split("\n\nConfig search path")[0])
    close = difflib.get_close_matches(name.lower(), error.options, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ConfigError(f"There is no {group} named '{name}'.{hint} Choose from: {', '.join(error.options)}.")


def _bad_override(error: Exception) -> ConfigError:
    message = str(error)
    if unknown := re.match(r"Could not override '([^']+)'", message):
        key = unknown[1]
        chosen = f" Is strategy={key.split('.')[1]} chosen?" if re.match(r"strategy\.\w+\.", key) else ""
        return ConfigError(f"There is no key {key}.{chosen} `--cfg job` lists the keys, and +{key}=... adds a new one.")
    if error.__cause__ is not None and message.startswith("Error merging"):
        message = f"{message}: {error.__cause__}"
    return ConfigError(
        " ".join(line for line in message.splitlines() if line and not line.startswith(("    ", "See http")))
    )
