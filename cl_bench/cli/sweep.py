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
from dataclasses import asdict, dataclass, field
from importlib import import_module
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


def _tunes(hydra: Any) -> bool:
    return hydra.runtime.choices["hydra/sweeper"] != "basic"


def outsiders(hydra: Any) -> str:
    """The launcher and the sweeper, as they are typed, but for those that are Hydra's default ones."""
    choices = {group: hydra.runtime.choices[group] for group in ("hydra/launcher", "hydra/sweeper")}
    return " or ".join(f"{group}={name}" for group, name in choices.items() if name != "basic")


class SweepStart(Callback):
    """Amends the settings of the launcher and the sweeper, before Hydra builds them."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        confine_ray(config.hydra.launcher)
        if _tunes(config.hydra):
            set_direction(config)


@dataclass
class LocalJobs:
    """Jobs that Hydra only composes, and that then run on this machine."""

    jobs: list[Job] = field(default_factory=list)
    refusal: ConfigError | None = None
    """Kept until Hydra has returned, as it would add words of its own to an error."""

    def take(self, cfg: DictConfig) -> None:
        if self.refusal is None:
            try:
                self.jobs.append(_compose(cfg))
            except ConfigError as error:
                self.refusal = error

    def run_one(self) -> None:
        if self.refusal is not None:
            raise self.refusal
        run_job(self.jobs[0])

    def run_sweep(self) -> None:
        if self.refusal is not None:
            raise self.refusal
        if not self.jobs:  # As of seed=range(0)
            return
        # Now, while the workers are still importing and this process has nothing else to do.
        import_module("cl_bench.cli.compare")
        wandb = WandbSettings.parse(self.jobs[0].config["wandb"])
        if wandb.mode == "online" or os.environ.get("WANDB_MODE"):
            choose_mode(wandb)  # Refuses once, and not in every job.
        # Closed whatever goes wrong here, or the workers would wait for their next job for good.
        with _stopped_by_sigterm(), closing(workers.run_all(self.jobs)) as running:
            outcomes = _follow(running, [job.overrides for job in self.jobs])
        _compare(outcomes)
        _require_success(outcomes)


@dataclass
class LaunchedJobs:
    """Jobs that run where a launcher or a sweeper puts them, and leave their outcomes in `folder`.

    A launcher gives each job a copy of this object.
    """

    folder: Path
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    """Names the jobs' files, as the folder may be used again."""
    refusal: ConfigError | None = None
    """Why no further trial is worth running."""

    def take(self, cfg: DictConfig) -> float:
        """Run the job, and return its objective. Raises none of the user's errors, to which Hydra would add words."""
        hydra = HydraConfig.get()
        worst = -math.inf  # Until the direction is known.
        try:
            if _tunes(hydra):
                # A trial that diverged is the worst there can be, and no reason to end a search.
                worst = worst_value(cfg, hydra)
            if self.refusal is not None:
                return worst
            outcome = self._run(_compose(cfg), hydra)
        except ConfigError as error:
            outcome = Outcome(typed_overrides(hydra), None, error=str(error), refused=True)
        with replacing(self._job_file(hydra, "json")) as file:
            file.write(json.dumps(asdict(outcome)).encode())
        return worst if outcome.objective is None else outcome.objective

    def _run(self, job: Job, hydra: Any) -> Outcome:
        if _tunes(hydra) and not job.online and not job.config["scenario"].get("validation"):
            raise ConfigError("A sweeper that tunes must not see the test set. Add scenario.validation=0.1.")
        confine_local_job(hydra.launcher)
        attempt = attempt_under_submitit if "submitit_folder" in hydra.launcher else attempt_own_run
        outcome = attempt(job, self._job_file(hydra, "run"))
        if _tunes(hydra):
            if outcome.error is None and outcome.objective is None:
                self.refusal = ConfigError(f"The run did not define the objective: {outcome.shown}. Set objective=.")
                raise self.refusal
            print(f"trial {hydra.job.num + 1}: {_verdict(outcome)}", flush=True)
        return outcome

    def _job_file(self, hydra: Any, suffix: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"job-{self.id}-{hydra.job.num}.{suffix}"

    def collect(self) -> None:
        """Report on the jobs, once the launcher has run them all."""
        if self.refusal is not None:
            raise self.refusal
        paths = sorted(self.folder.glob(f"job-{self.id}-*.json"))
        outcomes = [Outcome(**json.loads(path.read_bytes())) for path in paths]
        if outcomes and all(outcome.refused for outcome in outcomes):
            raise ConfigError(outcomes[0].error)
        for outcome in outcomes:
            if outcome.error is not None:
                print(_verdict(outcome), file=sys.stderr)
        _compare(outcomes)
        best = self.folder / "optimization_results.yaml"
        if best.exists():
            print(f"\n{best}:\n{best.read_text()}", end="")
        _require_success(outcomes)


def _compose(cfg: DictConfig) -> Job:
    job = compose_job(cfg)
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        refuse_shared_id(WandbSettings.parse(job.config["wandb"]))
    return job


def _compare(outcomes: list[Outcome]) -> None:
    from cl_bench.cli.compare import print_comparison

    finished = [Path(outcome.folder) for outcome in outcomes if outcome.folder and outcome.error is None]
    if finished:
        print_comparison([Path(outcome.folder) for outcome in outcomes if outcome.folder])
        advice = sweep_whereabouts(finished)
        if advice:
            print(advice)


def _require_success(outcomes: list[Outcome]) -> None:
    failed = sum(outcome.error is not None for outcome in outcomes)
    if failed:
        raise UserError(f"{failed} of {len(outcomes)} jobs failed.")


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
