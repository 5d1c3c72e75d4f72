import itertools

import pytest
import torch
from helpers import ROOT, SMALL, quick_run, records
from hydra.utils import get_class
from omegaconf import OmegaConf

from cl_bench import Strategy
from cl_bench.errors import ConfigError
from cl_bench.scenarios import Blurry, ClassSplit, Rotated
from cl_bench.strategies import ERACE, EWC, Cumulative, ICaRL, Joint, LoRA, Naive, Replay, Ridge
from cl_bench.testing import check_strategy

BUILT_IN = {path.stem: OmegaConf.load(path)._target_ for path in sorted((ROOT / "conf/strategy").glob("*.yaml"))}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_conforms(name):
    if name == "avalanche":
        pytest.importorskip("avalanche")
    check_strategy(get_class(BUILT_IN[name]))


@pytest.mark.parametrize(
    "strategy",
    [
        Replay(100, memory="class_balanced", sampling="loss"),
        Replay(100, memory="herding", share=0.25),
        Replay(100, memory="fifo", fill="task_end", weighting="tasks"),
        EWC(fisher="sampled", decay=0.9, samples=50),
    ],
)
def test_options_conform(strategy):
    check_strategy(strategy, settings=["task"])


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_yaml_builds_and_runs_on_domains(cli, name):
    if name == "avalanche":
        pytest.importorskip("avalanche")
    status, _, error = cli(
        f"strategy={name}",
        "scenario=coloured_mnist" if name.startswith("group") else "scenario=rotated_mnist",
        *(["scenario.setting=class"] if name in ("wa", "bic") else []),
        "scenario.samples_per_task=200",
        "train.steps=2",
        *SMALL,
    )
    assert status == 0, error
    assert records()[0]["strategy"] == get_class(BUILT_IN[name]).name == name


class Unseeded(Strategy):
    calls = itertools.count()

    def loss(self, model, step):
        return {"noise": next(self.calls) * 1e-3 * step.features.mean()}


class HidesState(Strategy):
    transient = ("steps",)
    steps = 0

    def loss(self, model, step):
        self.steps += 1
        return {"growing": self.steps * 1e-2 * step.features.mean()}


class Scribbles(Strategy):
    def after_update(self, model, step):
        step.fresh.x.zero_()


class LearnsFromTests(Strategy):
    def predict(self, model, x, task_id):
        next(model.parameters()).data *= 1.01
        return model(x, task_id)


class Peeks(Strategy):
    def predict(self, model, x, task_id):
        return model(x, task_id) + x.float().mean()


class Hoards(Strategy):
    def __init__(self, capacity=10):
        self.kept = []

    def end_task(self, model, task):
        self.kept.append(task.train.load().x)


class Unstorable(Strategy):
    def __init__(self):
        self.schedules = {"warm-up": lambda step: step}


@pytest.mark.parametrize(
    ("faulty", "complaint"),
    [
        (Unseeded, "same seed"),
        (HidesState, "fresh object"),
        (Scribbles, "wrote to a batch"),
        (LearnsFromTests, "extra evaluation"),
        (Peeks, "rest of its batch"),
        (Hoards, "600 samples, with a capacity of 10"),
        (Unstorable, r"Unstorable.schedules\['warm-up'\] is a function"),
    ],
)
def test_the_check_catches_each_kind_of_fault(faulty, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_strategy(faulty, settings=["class"])


def test_the_byte_budget():
    with pytest.raises(AssertionError, match="budget of 1000"):
        check_strategy(EWC(), settings=["class"], max_bytes=1000)


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([Replay(), LoRA()], "lora and replay cannot be combined"),
        ([Joint(), Cumulative()], "both choose the training data"),
        ([ERACE(), ICaRL()], "replace the task loss"),
        ([EWC(), Ridge()], "ridge takes no gradient steps for ewc"),
        ([EWC(), EWC()], "given twice"),
        ([], "at least one"),
        (EWC, "an instance of"),
    ],
)
def test_clashes_are_refused_before_training(digits, members, reason):
    with pytest.raises(ConfigError, match=reason):
        quick_run(ClassSplit(digits), members)
    assert records() == []


def test_needs_are_refused_by_name(digits):
    class Needy(Naive):
        def __init__(self, need):
            self.needs = frozenset({need})

    for scenario, strategy, reason in [
        (Blurry, [Replay(), EWC()], "ewc needs task boundaries, which blurry does not give"),
        (Blurry, Replay(memory="task_balanced"), "replay needs task boundaries"),
        (Rotated, Needy("task_identity"), "needy needs the task's identity"),
        (Rotated, Needy("groups"), "needy needs a group for each sample"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            quick_run(scenario(digits), strategy)


def test_composed_strategies_both_act(digits):
    def final(strategy):
        return next(quick_run(Rotated(digits, samples_per_task=500), strategy).model.parameters())

    both = final([Replay(), EWC()])
    assert not torch.equal(both, final(Replay()))
    assert not torch.equal(both, final(EWC()))
    assert torch.equal(final([Replay(), EWC(0)]), final(Replay()))
