from functools import partial

import torch
from helpers import SMALL, numbered, quick_run, records
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.results.identity import experiment_id
from cl_bench.results.run_names import LONGEST_NAME, group_name, run_name
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Replay


def record(command="python -m cl_bench", seed=0, environment=None, **config):
    return {
        "scenario": "split_mnist",
        "setting": "task",
        "dataset": "mnist",
        "strategy": "replay",
        "seed": seed,
        "environment": {"command": command, **(environment or {})},
        "config": {"strategy": {"replay": {"_target_": "cl_bench.strategies.Replay", "capacity": 500}}, **config},
    }


def test_separate_commands_are_named_by_what_differs_and_grouped_as_compare_pools_them(cli):
    for capacity, seed in [(200, 0), (200, 1), (500, 0)]:
        words = ["strategy=replay", f"strategy.replay.capacity={capacity}", f"seed={seed}", "train.steps=1"]
        assert cli(*words, *SMALL, "quiet=true")[0] == 0
    found = {run_name(run): group_name(run) for run in records()}
    assert sorted(found) == [
        f"replay-split_mnist-task-capacity={capacity},steps=1,hidden=[32],dataset=mnist_5k-seed{seed}"
        for capacity, seed in [(200, 0), (200, 1), (500, 0)]
    ]
    assert sorted(group.split("-")[3].split(",")[0] for group in set(found.values())) == [
        "capacity=200",
        "capacity=500",
    ]


def test_runs_from_python_show_what_is_not_at_its_default():
    optimizer = partial(torch.optim.SGD, lr=0.05)
    result = quick_run(
        ClassSplit(numbered([20] * 4), 2), Replay(memory="fifo"), optimizer=optimizer, train={"steps": 1}
    )
    for name in (run_name(result.record), group_name(result.record)):
        assert all(word in name for word in ("capacity=500", "memory=fifo", "optimizer=SGD", "lr=0.05"))
        assert "sampling" not in name


def test_how_a_value_was_arrived_at_shows_in_the_name_and_never_in_the_group():
    train = {"steps": 70, "batch_size": 128}
    chosen = record(train=train) | {"defaults": ["train.steps"]}
    typed = record("python -m cl_bench train.batch_size=128 train.steps=70", seed=1, train=train, output_dir="other")
    assert run_name(chosen) == "replay-split_mnist-task-capacity=500-seed0"
    assert run_name(typed) == "replay-split_mnist-task-batch_size=128,steps=70,capacity=500-seed1"
    assert group_name(chosen) == group_name(typed)


def test_files_are_grouped_by_their_contents():
    def run(path, weights):
        return record(model={"checkpoint": path}, environment={"given_weights": weights})

    assert group_name(run("a.pt", "11")) == group_name(run("moved/b.pt", "11")) != group_name(run("a.pt", "22"))
    assert "checkpoint=b.pt" in run_name(run("moved/b.pt", "11"))


options = st.dictionaries(st.text("abé中", min_size=1, max_size=60), st.sampled_from([1, 1.0, 2, "x" * 99, [1]]))


@given(options, st.integers(0, 2), st.integers(0, 2))
def test_groups_follow_the_identity_whatever_is_cut(shared, first, second):
    one = record(scenario={**shared, "中中": first})
    other = record(scenario={"中中": float(second), **dict(reversed(shared.items()))}, seed=10**9)
    assert (group_name(one) == group_name(other)) == (experiment_id(one) == experiment_id(other))
    assert max(len(name(other).encode()) for name in (group_name, run_name)) <= LONGEST_NAME
    assert run_name(other).endswith("-seed1000000000")
