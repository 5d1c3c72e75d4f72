import io
import time

import numpy as np
import pytest
import torch
from helpers import numbered, quick_run, row_numbers
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.scenarios import Batch, ClassSplit, Rotated
from cl_bench.strategies import Replay
from cl_bench.strategies.parts.herding import herd
from cl_bench.strategies.parts.memory import Memory

POLICIES = ["reservoir", "class_balanced", "task_balanced", "fifo"]


def stream(keys):
    """Rows that hold their own number, with each key as class and task."""
    return Batch(torch.arange(len(keys))[:, None], torch.tensor(keys)[:, None].repeat(1, 4))


def filled(capacity, policy, keys, batch_size=7, seed=0):
    memory, rng = Memory(capacity, policy), np.random.default_rng(seed)
    for batch in stream(keys).split(batch_size):
        memory.offer(batch, rng)
    return memory


@given(
    st.sampled_from(POLICIES),
    st.integers(1, 60),
    st.lists(st.integers(0, 4), min_size=1, max_size=90),
    st.integers(1, 30),
)
def test_a_memory_is_as_full_as_it_can_be_of_distinct_intact_rows(policy, capacity, keys, batch_size):
    kept = filled(capacity, policy, keys, batch_size).contents()
    rows = kept.x.flatten().tolist()
    assert len(rows) == len(set(rows)) == min(capacity, len(keys))
    assert kept.label.tolist() == [keys[row] for row in rows]


@pytest.mark.parametrize("policy", ["reservoir", "class_balanced"])
def test_every_sample_is_equally_likely_to_be_kept(policy):
    kept = torch.cat([filled(10, policy, [0, 1, 2] * 20, seed=seed).contents().x.flatten() for seed in range(600)])
    by_tenth = (kept // 6).bincount()
    assert (by_tenth - 600).abs().max() < 80


def test_fifo_keeps_the_latest():
    assert sorted(filled(5, "fifo", [0] * 23).contents().x.flatten().tolist()) == [18, 19, 20, 21, 22]


def test_quotas_do_not_follow_the_tasks_size():
    assert filled(200, "task_balanced", [0] * 500 + [1] * 120).contents().task.bincount().tolist() == [100, 100]
    assert filled(90, "class_balanced", [0] * 500 + [1] * 10 + [2] * 99).contents().label.bincount().tolist() == [
        40,
        10,
        40,
    ]


@pytest.mark.parametrize("epochs", [1, 3])
def test_the_memory_keeps_old_domains(digits, epochs):
    scenario = Rotated(digits, angles=[0, 30, 60, 90, 120], samples_per_task=1000)
    kept = quick_run(scenario, Replay(500), train={"epochs": epochs}).strategies["replay"].memory.contents()
    assert kept.x.dtype == torch.uint8
    assert len(kept.x.unique(dim=0)) == 500
    assert (kept.task.bincount() - 100).abs().max() < 30


@pytest.mark.parametrize("options", [{}, {"fill": "task_end"}, {"fill": "quota"}, {"memory": "herding"}])
def test_an_oversized_memory_holds_each_training_sample_once_and_no_validation_sample(options):
    scenario = ClassSplit(numbered([40] * 4), tasks=2, validation=0.25)
    memory = quick_run(scenario, Replay(10**12, **options), train={"epochs": 2}).strategies["replay"].memory
    trained = [row for task in scenario.build().train for row in row_numbers(task.load().x)]
    assert sorted(row_numbers(memory.contents().x)) == trained


@pytest.mark.parametrize("policy", POLICIES)
def test_cost_does_not_grow_with_the_stream(policy):
    memory, rng, batch = Memory(100, policy), np.random.default_rng(0), stream([0, 1] * 5)
    seconds, sizes = [], []
    for _ in range(20):
        started = time.process_time()
        for _ in range(100):
            memory.offer(batch, rng)
        seconds.append(time.process_time() - started)
        saved = io.BytesIO()
        torch.save(memory.state_dict(), saved)
        sizes.append(saved.tell())
    assert min(seconds[-5:]) < 2 * max(seconds[:5])
    assert sizes[-1] < 1.1 * sizes[0]


def test_herding_equals_the_obvious_search():
    features, chosen = torch.randn(40, 6, generator=torch.Generator().manual_seed(0)), []
    for _ in range(15):
        left = [row for row in range(40) if row not in chosen]
        chosen.append(min(left, key=lambda row: (features[[*chosen, row]].mean(0) - features.mean(0)).norm()))
    assert herd(features, 15).tolist() == chosen


def test_a_herding_memory_shares_its_capacity_among_the_classes(digits):
    kept = quick_run(ClassSplit(digits), Replay(53, memory="herding")).strategies["replay"].memory.contents()
    assert sorted(kept.label.bincount().tolist()) == [5] * 7 + [6] * 3
