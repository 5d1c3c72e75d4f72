"""The entry point: picks the subcommand, and turns the user's errors into one message."""

import sys

from cl_bench.errors import TerminatedError, UserError

HELP = """\
cl_bench measures what a model forgets, and for whom, as its data shifts.

usage:
  python -m cl_bench strategy=ewc scenario=split_mnist dataset=mnist_5k    one run, with no download
  python -m cl_bench 'strategy=[replay,ewc]' scenario=rotated_mnist        strategies compose
  python -m cl_bench -m strategy=naive,ewc,replay seed=0,1,2               a sweep

choices:
{choices}

common keys:
  scenario.setting=task|domain|class   scenario.tasks=5        scenario.validation=0.1
  train.epochs=1 or train.steps=500    train.batch_size=128    optimizer.lr=0.001
  strategy.ewc.strength=1e4            strategy.replay.capacity=500
  seed=0   data_dir=DIR   output_dir=DIR   figures=false   wandb.mode=auto|online|offline|disabled

Add `--cfg job --resolve` to a command to print all its keys and values, or see --hydra-help.
"""


def dispatch(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        from cl_bench.cli.catalog import choices_text

        print(HELP.format(choices=choices_text()), end="")
        return
    from cl_bench.cli.hydra_app import launch

    launch(arguments)


def main() -> None:
    try:
        dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        _exit("interrupted.", 130)
    except TerminatedError as error:
        _exit(str(error), 143)
    except UserError as error:
        _exit(str(error), 1)


def _exit(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
