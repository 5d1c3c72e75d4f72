"""`python -m timing.online`: online logistic regression beside River's, in rounds per second.

Both sides get their rows ready-made. cl_bench's time includes its baselines, its regret and its record.
"""

import json
import statistics
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
from river import linear_model, preprocessing

from cl_bench import run_online
from cl_bench.data.location import data_folder
from cl_bench.online import Stream
from cl_bench.online.learners import Logistic
from cl_bench.online.streams import Block, ConceptDrift, Table


def with_river(rows: list[Any], labels: list[bool], scale: bool) -> tuple[float, float]:
    model: Any = linear_model.LogisticRegression()
    model = preprocessing.StandardScaler() | model if scale else model
    started, right = time.perf_counter(), 0
    for x, y in zip(rows, labels, strict=True):
        right += model.predict_one(x) == y
        model.learn_one(x, y)
    return len(rows) / (time.perf_counter() - started), right / len(rows)


def with_cl_bench(stream: Stream, **settings: Any) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = run_online(
            stream, Logistic(), output_dir=folder, quiet=True, figures=False, wandb={"mode": "disabled"}, **settings
        )
        rounds = run.record["rounds_counted"] * run.record["repeats"]
        return rounds / (time.perf_counter() - started), run.record["metrics"]["accuracy"]


def row(case: str, turns: list[tuple[tuple[float, float], tuple[float, float]]]) -> dict[str, Any]:
    ours, theirs = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
    speeds = {"cl_bench rounds/s": round(ours), "River rounds/s": round(theirs), "ratio": ours / theirs}
    return {"case": case, **speeds, "accuracy %": 100 * turns[0][0][1], "River %": 100 * turns[0][1][1]}


class ReadyMade(ConceptDrift):
    rounds_drawn: Block

    def draw(self, times: np.ndarray) -> Block:
        return self.rounds_drawn[times[0] : times[-1] + 1]


def main() -> None:
    drift = ConceptDrift()
    drift.setup(20_000, 100, np.random.default_rng(0))
    block = ReadyMade.rounds_drawn = drift.draw(np.arange(20_000))
    made = [dict(enumerate(x)) for x in block.context[:, 0, :-1].tolist()], (block.truth[:, 0, 0] > 0).tolist()
    turns = [(with_cl_bench(ReadyMade(), rounds=20_000, repeats=100), with_river(*made, scale=False)) for _ in range(3)]
    rows = [row("concept_drift, 100 repeats", turns)]
    if (path := data_folder(None) / "elec.csv").exists():
        frame, table = pd.read_csv(path), Table(path, "class")
        read = frame.drop(columns="class").to_dict("records"), (frame["class"] == 1).tolist()
        rows.append(
            row("Electricity, one pass", [(with_cl_bench(table), with_river(*read, scale=True)) for _ in range(3)])
        )
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
