"""What Hydra calls for each job, and what ends a sweep.

Hydra's default launcher would run jobs one after another. Here it only composes them, and they then run side
by side. Under any other launcher or sweeper a job runs where Hydra put it, and leaves its outcome in a file.
"""

import json
import math
import os
import secrets
import signal
import sys
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig
from tqdm import tqdm

from cl_bench.cli import workers
from cl_bench.cli.build import run_job
from cl_bench.cli.gpus import confine_local_job, confine_ray
from cl_bench.cli.job import Job, compose_job, typed_overrides
from cl_bench.cli.objective import set_direction, worst_value
from cl_bench.cli.outcome import Outcome
from cl_bench.cli.requeue import attempt_own_run, attempt_under_submitit
from cl_bench.errors import ConfigError, TerminatedError, UserError
from cl_bench.files import replacing
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import choose_mode, refuse_shared_id, sweep_whereabouts

SWEEP_ID = "CL_BENCH_SWEEP_ID"
"""The variable that tells a job its sweep. It names the job's files, as `hydra.sweep.dir` may be used again."""


class _Plan:
    """What Hydra has handed over in this process.

    `folder` is set for a sweep, and `outsiders` names its launcher and sweeper if they are not Hydra's default ones.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.id = secrets.token_hex(4)
        self.outsiders = ""
        self.folder: Path | None = None
        self.jobs: list[Job] = []
        self.refusals: list[str] = []


plan = _Plan()


def _tunes(hydra: Any) -> bool:
    return hydra.runtime.choices["hydra/sweeper"] != "basic"


def _runs_here(hydra: Any) -> bool:
    return hydra.runtime.choices["hydra/launcher"] == "basic" and not _tunes(hydra)


class SweepStart(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        plan.folder = Path(config.hydra.sweep.dir).absolute()
        chosen_parts = {group: config.hydra.runtime.choices[group] for group in ("hydra/launcher", "hydra/sweeper")}
        plan.outsiders = " or ".join(f"{group}={name}" for group, name in chosen_parts.items() if name != "basic")
        confine_ray(config.hydra.launcher)
        if _runs_here(config.hydra):
            workers.start_importing(with_torch="stream" not in config)
        if _tunes(config.hydra):
            set_direction(config)


def _job_file(hydra: Any, suffix: str) -> Path:
    folder = Path(hydra.runtime.cwd, hydra.sweep.dir)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"job-{os.environ[SWEEP_ID]}-{hydra.job.num}.{suffix}"


def hydra_task(cfg: DictConfig) -> float | None:
    """Raises none of the user's errors, to which Hydra would add words of its own."""
    hydra = HydraConfig.get()
    only_compose = hydra.mode != RunMode.MULTIRUN or _runs_here(hydra)
    worst = -math.inf  # Until the direction is known.
    try:
        # A trial that diverged is the worst there can be, and no reason to end a search.
        worst = worst_value(cfg, hydra) if _tunes(hydra) else worst
        if plan.refusals:
            return worst
        job = compose_job(cfg)
        if hydra.mode == RunMode.MULTIRUN:
            refuse_shared_id(WandbSettings.parse(job.config["wandb"]))
        if only_compose:
            plan.jobs.append(job)
            return None
        if _tunes(hydra) and not job.online and not job.config["scenario"].get("validation"):
            raise ConfigError("A sweeper that tunes must not see the test set. Add scenario.validation=0.1.")
        confine_local_job(hydra.launcher)
        attempt = attempt_under_submitit if "submitit_folder" in hydra.launcher else attempt_own_run
        outcome = attempt(job, _job_file(hydra, "run"))
        if _tunes(hydra):
            if outcome.error is None and outcome.objective is None:
                plan.refusals.append(f"The run did not define the objective: {outcome.shown}. Set objective=.")
                raise ConfigError(plan.refusals[0])
            print(f"trial {hydra.job.num + 1}: {_verdict(outcome)}", flush=True)
    except ConfigError as error:
        if only_compose:
            plan.refusals.append(str(error))
            return None
        outcome = Outcome(typed_overrides(hydra), None, error=str(error), refused=True)
    with replacing(_job_file(hydra, "json")) as file:
        file.write(json.dumps(asdict(outcome)).encode())
    return worst if outcome.objective is None else outcome.objective


def carry_out() -> None:
    """Run what Hydra composed, or collect what its launcher ran. A sweep ends with the comparison."""
    if plan.refusals:
        raise ConfigError(plan.refusals[0])
    if plan.folder is None:
        for job in plan.jobs:
            run_job(job)
        return
    # Now, while the workers are still importing and this process has nothing else to do.
    from cl_bench.cli.compare import print_comparison

    if plan.jobs:
        if plan.jobs[0].config["wandb"]["mode"] == "online" or os.environ.get("WANDB_MODE"):
            choose_mode(WandbSettings.parse(plan.jobs[0].config["wandb"]))  # Refuses once, and not in every job.
        # Closed whatever goes wrong here, or the workers would wait for their next job for good.
        with _stopped_by_sigterm(), closing(workers.run_all(plan.jobs)) as running:
            outcomes = _follow(running, [job.overrides for job in plan.jobs])
    else:
        paths = sorted(plan.folder.glob(f"job-{plan.id}-*.json"))
        outcomes = [Outcome(**json.loads(path.read_bytes())) for path in paths]
        if outcomes and all(outcome.refused for outcome in outcomes):
            raise ConfigError(outcomes[0].error)
        for outcome in outcomes:
            if outcome.error is not None:
                print(_verdict(outcome), file=sys.stderr)
    if finished := [Path(outcome.folder) for outcome in outcomes if outcome.folder and outcome.error is None]:
        print_comparison([Path(outcome.folder) for outcome in outcomes if outcome.folder])
        if advice := sweep_whereabouts(finished):
            print(advice)
    if (best := plan.folder / "optimization_results.yaml").exists():
        print(f"\n{best}:\n{best.read_text()}", end="")
    if len(finished) < len(outcomes):
        raise UserError(f"{len(outcomes) - len(finished)} of {len(outcomes)} jobs failed.")


@contextmanager
def _stopped_by_sigterm() -> Iterator[None]:
    def terminate(number: int, frame: object) -> None:
        raise TerminatedError("Stopped by SIGTERM.")

    usual = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _verdict(outcome: Outcome, shared: Container[str] = ()) -> str:
    result = f"failed: {outcome.error}" if outcome.error else outcome.shown
    return f"{' '.join(word for word in outcome.overrides if word not in shared)}: {result}"


def _follow(outcomes: Iterable[Outcome], overrides: list[list[str]]) -> list[Outcome]:
    shared = {
        word for word, count in Counter(w for words in overrides for w in words).items() if count == len(overrides)
    }
    done: list[Outcome] = []
    with tqdm(total=len(overrides), unit="run", leave=False, disable=not sys.stderr.isatty()) as bar:
        for outcome in outcomes:
            done.append(outcome)
            bar.write(f"[{len(done)}/{len(overrides)}] {_verdict(outcome, shared)}")
            sys.stdout.flush()
            bar.update()
    return done
