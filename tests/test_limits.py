"""Sizes past a limit, half precision and deterministic algorithms: each works, or stops with a message."""

import tracemalloc

import pytest
import torch
from helpers import SMALL, play, quick_run
from pytorch_lightning.plugins import MixedPrecision
from torch import nn
from torch.overrides import TorchFunctionMode

from cl_bench.errors import ConfigError
from cl_bench.online.learners import Hedge
from cl_bench.online.streams import Experts
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import LwF, Naive
from cl_bench.strategies.parts.statistics import ClassStatistics

WIDE = ["stream.dimensions=20000", "rounds=300", "repeats=2"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["online", "stream=sparse_regression", "learner=ogd", *WIDE], "Lower stream.dimensions or repeats"),
        (["online", "stream=concept_drift", "learner=window_refit", *WIDE], "the number of the stream's inputs"),
        (["online", "stream=concept_drift", "learner=logistic", "detector=classifier_test", *WIDE], "logistic fit"),
        (["online", "stream=recommender", "learner=ucb", f"stream.items={10**15}"], "not enough memory"),
        ([*SMALL[::2], f"model.hidden=[{10**12}]", "train.steps=1"], "memory"),
    ],
)
def test_a_size_past_the_limit_gets_one_message(cli, words, advice):
    status, _, error = cli(*words)
    assert (status, error.count("\n")) == (1, 1)
    assert advice in error


def test_many_experts_take_memory_in_proportion():
    tracemalloc.start()
    play(Experts(5000), Hedge(), rounds=20, repeats=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 8 * 200


@pytest.mark.parametrize("setting", ["task", "class"])
def test_lwf_at_a_low_temperature_in_half_precision(digits, setting):
    # On a CPU, Lightning turns `precision=16-mixed` into bfloat16, which cannot overflow.
    half = {"plugins": [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=16))]}
    scenario = ClassSplit(digits, [2, 3, 2], setting=setting)
    full, mixed = (
        quick_run(scenario, LwF(temperature=0.1), train={"steps": 20}, trainer=trainer) for trainer in ({}, half)
    )
    assert mixed.metrics["average_accuracy"] == pytest.approx(full.metrics["average_accuracy"], abs=0.02)


def test_weighted_class_counts_use_nothing_that_cuda_refuses_when_deterministic():
    class NoBincount(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function.__name__ != "bincount"
            return function(*args, **kwargs or {})

    statistics = ClassStatistics(3, 2, torch.device("cpu"))
    with NoBincount():
        statistics.add(torch.ones(3, 2), torch.tensor([2, 0, 2]), torch.tensor([0.5, 1.0, 0.25]))
        statistics.add(torch.ones(1, 2), torch.tensor([1]))
    assert statistics.counts.tolist() == [1.0, 1.0, 0.75]


def test_a_layer_with_no_deterministic_form_is_named(digits):
    class Put(nn.Module):
        def forward(self, x):
            return x.flatten(1).clone().put_(torch.tensor([0]), torch.zeros(1)) if self.training else x.flatten(1)

    try:
        with pytest.raises(ConfigError, match=r"no deterministic put_.*trainer.deterministic=warn"):
            quick_run(ClassSplit(digits), Naive(), Put(), train={"steps": 1}, trainer={"deterministic": True})
    finally:
        torch.use_deterministic_algorithms(False)
