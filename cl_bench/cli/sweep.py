"""What Hydra calls for each job, and what ends a sweep.

Hydra's default launcher runs jobs one after another. Here it only composes them, and they then run side by
side. Under any other launcher or sweeper a job runs where Hydra put it, and leaves its outcome in a file.
"""

import json
import math
import signal
import sys
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write
from tqdm import tqdm

from cl_bench.cli import workers
from cl_bench.cli.build import run_job
from cl_bench.cli.job import Job, compose_job
from cl_bench.cli.outcome import Outcome, attempt
from cl_bench.errors import ConfigError, TerminatedError, UserError
from cl_bench.files import replacing
from cl_bench.results.wording import lower_is_better, quantity


@dataclass
class _Sweep:
    folder: Path
    queue: list[Job] = field(default_factory=list)


_current: list[_Sweep] = []


class JobFailedError(UserError):
    """Tells a launcher that the job failed. The cause is in the job's outcome."""


def _tunes(hydra: Any) -> bool:
    return hydra.runtime.choices["hydra/sweeper"] != "basic"


def _runs_here(hydra: Any) -> bool:
    return hydra.runtime.choices["hydra/launcher"] == "basic" and not _tunes(hydra)


class SweepStart(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        _current.append(_Sweep(Path(config.hydra.sweep.dir).absolute()))
        if _runs_here(config.hydra):
            workers.start_importing()
        # Optuna's own default is to minimise, which would find the least accurate settings.
        chosen = any("hydra.sweeper.direction" in override for override in config.hydra.overrides.hydra)
        if "direction" in config.hydra.sweeper and not chosen:
            with read_write(config.hydra.sweeper):
                config.hydra.sweeper.direction = "minimize" if lower_is_better(config.objective) else "maximize"


def hydra_task(cfg: DictConfig) -> float | None:
    hydra, job = HydraConfig.get(), compose_job(cfg)
    if hydra.mode != RunMode.MULTIRUN:
        run_job(job)
        return None
    if _runs_here(hydra):
        _current[-1].queue.append(job)
        return None
    if _tunes(hydra) and not job.config["scenario"].get("validation"):
        raise ConfigError("A sweeper that tunes must not see the test set. Add scenario.validation=0.1.")
    outcome = attempt(job)
    folder = Path(job.working_dir, hydra.sweep.dir)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / f"job-{hydra.job.num}.json") as file:
        file.write(json.dumps(asdict(outcome)).encode())
    if _tunes(hydra):
        if outcome.error is None and outcome.objective is None:
            raise ConfigError(f"objective={job.config['objective']} is not among the metrics that the run defined.")
        print(f"trial {hydra.job.num + 1}: {_verdict(outcome, job.config['objective'])}", flush=True)
        # A trial that diverged is the worst there can be, and no reason to end the search.
        worst = math.inf if lower_is_better(job.config["objective"]) else -math.inf
        return worst if outcome.objective is None else outcome.objective
    if outcome.error is not None:
        raise JobFailedError(outcome.error)
    return outcome.objective


def finish_sweep() -> None:
    """Run the queued jobs or collect the launcher's, print the comparison, and fail if any job did."""
    if not _current:
        return
    sweep = _current.pop()
    signal.signal(signal.SIGTERM, _terminate)
    if sweep.queue:
        total, objective = len(sweep.queue), sweep.queue[0].config["objective"]
        outcomes = _follow(workers.run_all(sweep.queue), [job.overrides for job in sweep.queue], objective)
    else:
        outcomes = [Outcome(**json.loads(path.read_bytes())) for path in sorted(sweep.folder.glob("job-*.json"))]
        total = len(outcomes)
        for outcome in outcomes:
            if outcome.error is not None:
                print(_verdict(outcome, ""), file=sys.stderr)
    if finished := [Path(outcome.folder) for outcome in outcomes if outcome.folder and outcome.error is None]:
        from cl_bench.cli.compare import print_comparison

        print_comparison(finished)
    if (best := sweep.folder / "optimization_results.yaml").exists():
        print(f"\n{best}:\n{best.read_text()}", end="")
    if len(finished) < total:
        raise UserError(f"{total - len(finished)} of {total} jobs failed.")


def _terminate(number: int, frame: object) -> None:
    raise TerminatedError("Stopped by SIGTERM.")


def _verdict(outcome: Outcome, objective: str, shared: Container[str] = ()) -> str:
    result = f"failed: {outcome.error}" if outcome.error else f"{objective} {quantity(objective, outcome.objective)}"
    return f"{' '.join(word for word in outcome.overrides if word not in shared)}: {result}"


def _follow(outcomes: Iterable[Outcome], overrides: list[list[str]], objective: str) -> list[Outcome]:
    shared = {
        word for word, count in Counter(w for words in overrides for w in words).items() if count == len(overrides)
    }
    done: list[Outcome] = []
    with tqdm(total=len(overrides), unit="run", leave=False, disable=not sys.stderr.isatty()) as bar:
        for outcome in outcomes:
            done.append(outcome)
            bar.write(f"[{len(done)}/{len(overrides)}] {_verdict(outcome, objective, shared)}")
            sys.stdout.flush()
            bar.update()
    return done
