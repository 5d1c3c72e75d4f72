"""The entry point: picks the subcommand, and turns the user's errors into one message."""

import argparse
import os
import sys
import textwrap
from contextlib import AbstractContextManager, nullcontext
from importlib import metadata
from pathlib import Path

from cl_bench.cli.agent_arguments import as_overrides
from cl_bench.cli.catalog import installed_folders, read_catalog
from cl_bench.cli.outlets import outlets
from cl_bench.cli.refusals import refusals_explained
from cl_bench.errors import TerminatedError, UserError
from cl_bench.stopping import stop_reason

HELP = """\
cl_bench measures what a model forgets, and for whom, as its data shifts.

usage:
  python -m cl_bench strategy=ewc scenario=split_mnist dataset=mnist_5k    one run, with no download
  python -m cl_bench 'strategy=[replay,ewc]' scenario=rotated_mnist        strategies compose
  python -m cl_bench -m strategy=naive,ewc,replay seed=0,1,2               a sweep
  python -m cl_bench compare DIR... [--html FILE]                          means and error bars
  python -m cl_bench online stream=guessing_game learner=ftl               the round-by-round track
  python -m cl_bench list                                                  each choice, described

choices:
{choices}

common keys:
  scenario.setting=task|domain|class   scenario.tasks=5        scenario.validation=0.1
  train.epochs=1 or train.steps=500    train.batch_size=128    optimizer.lr=0.001
  strategy.ewc.strength=1e4            strategy.replay.capacity=500
  seed=0   data_dir=DIR   output_dir=DIR   resume=true   wandb.mode=auto|online|offline|disabled
  online: rounds=2000   repeats=20   delay=0

`--config-dir DIR` adds your own choices, and `--cfg job --resolve` prints a command's keys and values.
"""


def dispatch(arguments: list[str]) -> bool:
    """Carry out the command. Returns whether it made runs, whose results outlast what is printed."""
    if arguments[:1] == ["compare"]:
        from cl_bench.cli.compare import compare_command

        compare_command(arguments[1:])
        return False
    parser = argparse.ArgumentParser("cl_bench", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    flags, rest = parser.parse_known_args(as_overrides(arguments))
    installed = installed_folders()
    given = [flags.config_dir.expanduser().resolve()] if flags.config_dir else []
    catalog = read_catalog({**installed, **{str(folder): folder for folder in given}})
    if flags.version:
        print(f"cl_bench {metadata.version('cl-bench')}")
    elif flags.help:
        lines = (f"  {group + '=':<12}{', '.join(sorted(choices))}" for group, choices in catalog.items())
        print(
            HELP.format(choices="\n".join(textwrap.fill(line, 105, subsequent_indent=" " * 14) for line in lines)),
            end="",
        )
    elif rest == ["list"]:
        from cl_bench.cli.listing import print_list

        print_list(catalog, given)
    else:
        from cl_bench.cli.hydra_app import launch

        track, rest = ("online", rest[1:]) if rest[:1] == ["online"] else ("config", rest)
        return launch(
            track,
            [*["--multirun"] * flags.multirun, *(f"--config-dir={folder}" for folder in given)],
            rest,
            installed,
            catalog,
        )
    return False


def main() -> None:
    with outlets() as output:
        try:
            with _failure_shared(), refusals_explained():
                made_runs = dispatch(sys.argv[1:])
        except KeyboardInterrupt as error:
            _exit(stop_reason(error), 130)
        except TerminatedError as error:
            _exit(stop_reason(error), 143)
        except UserError as error:
            _exit(str(error), 1)
        output.flush()
        if isinstance(output.error, BrokenPipeError):
            # The reader, such as `head`, has had enough.
            sys.exit(0 if made_runs else 141)
        if output.error is not None:
            lost = f"Cannot write to standard output: {output.error.strerror}."
            if not made_runs:
                _exit(lost, 1)
            print(f"warning: {lost} results.json is not affected.", file=sys.stderr)


def _failure_shared() -> AbstractContextManager[object]:
    """Under torchrun, the other nodes would wait for one whose command is refused before its run begins."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return nullcontext()
    from cl_bench.cli.heavy_imports import import_training

    import_training()
    from cl_bench.training.torchrun import torchrun_roster

    return torchrun_roster()


def _exit(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
