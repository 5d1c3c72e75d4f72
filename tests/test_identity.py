"""Whatever can change a result makes another run, and nothing else does."""

import argparse
import functools
import importlib
import json
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from sys import stderr

import numpy as np
import pytest
import torch
from helpers import SMALL, quick_run, records
from pytorch_lightning.loggers import CSVLogger
from torch import nn

from cl_bench import Strategy, load_run, run_online
from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError, DataError
from cl_bench.models import MLP, ResNet18
from cl_bench.online import Detector
from cl_bench.online.learners import Logistic
from cl_bench.online.streams import ConceptDrift
from cl_bench.results.identity import experiment_id, protocol_keys
from cl_bench.scenarios import ClassSplit, Given
from cl_bench.strategies import EWC, LoRA, Naive, Replay

SHRINK = 0.5


def points():
    return from_arrays({"x": np.random.default_rng(0).normal(size=(80, 1, 8, 8)), "y": np.arange(80) % 4})


def go(strategy=None, model=None, scenario=None, **options):
    scenario = scenario or ClassSplit(points(), 2)
    return quick_run(scenario, strategy or Naive(), model, **{"train": {"steps": 1}, "resume": True, **options})


class Net(nn.Module):
    def __init__(self, p=0.0):
        super().__init__()
        self.layer = nn.Linear(64, 8)
        self.p = p

    def forward(self, x):
        return nn.functional.dropout(self.layer(x.flatten(1)).relu(), self.p, self.training)


class Scaled(Strategy):
    scale = 1.0
    transient = ("held",)

    def __init__(self, held=None):
        self.held = held

    def loss(self, model, step):
        return {"size": self.scale * SHRINK * step.features.square().mean()}


@dataclass
class Schedule:
    rates: list


def changed(part, **attributes):
    for name, value in attributes.items():
        setattr(part, name, value)
    return part


def seeded_net():
    torch.manual_seed(0)
    return Net()


def with_hook(factor):
    net = seeded_net()
    net.layer.register_forward_hook(lambda layer, x, out: out * factor)
    return net


def with_memory_of(capacity):
    replay = Replay()
    replay.memory.capacity = replay.memory.admission.capacity = capacity
    return replay


def with_activation(n):
    model = MLP([8])
    model.layers[1] = [nn.ReLU(inplace=True), nn.Tanh(), nn.GELU()][n]
    return model


WAYS = {
    "a closure": lambda n: {"model": lambda: Net(n / 4)},
    "a default argument": lambda n: {"model": lambda p=n / 4: Net(p)},
    "a partial": lambda n: {"model": functools.partial(Net, n / 4)},
    "a module's attribute": lambda n: {"model": changed(seeded_net(), p=n / 4)},
    "a module's hook": lambda n: {"model": with_hook(n)},
    "a frozen layer": lambda n: {"model": seeded_net().requires_grad_(n == 1)},
    "a layer swapped in a built-in model": lambda n: {"model": with_activation(n)},
    "an option set afterwards": lambda n: {"strategy": changed(EWC(), strength=n)},
    "a part of a strategy": lambda n: {"strategy": with_memory_of(n)},
    "a plugin's attribute": lambda n: {"strategy": changed(Scaled(), scale=n)},
    "a function as an option": lambda n: {"strategy": Scaled(lambda step: step * n)},
    "an object as an option": lambda n: {"strategy": Scaled(Schedule([n]))},
    "a large tensor as an option": lambda n: {"strategy": Scaled(torch.full((50, 50), n))},
    "infinities": lambda n: {"strategy": Scaled(np.inf * (-1) ** n)},
    "a scenario's attribute": lambda n: {"scenario": changed(ClassSplit(points(), 2), samples_per_task=10 * n)},
    "an optimiser's groups": lambda n: {"optimizer": lambda w: torch.optim.SGD([{"params": w[:1], "lr": n}], lr=1)},
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_each_way_to_change_a_run_from_python_makes_another_experiment(way):
    first, second, again, other_seed = go(**way(1)), go(**way(2)), go(**way(1)), go(**way(1), seed=1)
    assert again.folder == first.folder != second.folder
    assert experiment_id(other_seed.record) == experiment_id(first.record) != experiment_id(second.record)


def test_what_a_function_does_not_read_is_no_part_of_the_experiment():
    args, options, log = argparse.Namespace(p=0.25), {"lr": 0.1}, []

    class Talkative(Strategy):
        def after_update(self, model, step):
            log.append(step.index)
            print(step.index, file=stderr)

    def experiment(seed):
        args.seed = options["seed"] = seed
        trainer = {"logger": CSVLogger("logs", name=f"seed {seed}")}
        optimizer = lambda weights: torch.optim.SGD(weights, options["lr"])  # noqa: E731
        return experiment_id(
            go(Talkative(), lambda: Net(args.p), optimizer=optimizer, trainer=trainer, seed=seed).record
        )

    first = experiment(0)
    assert experiment(1) == first
    args.p = 0.5
    second = experiment(0)
    options["lr"] = 0.2
    assert len({first, second, experiment(0)}) == 3


def test_a_patched_built_in_is_another_experiment(monkeypatch):
    before = go(Replay()).folder
    monkeypatch.setattr(Replay, "prepare_batch", lambda self, batch: batch)
    assert go(Replay()).folder != before


def test_a_strategys_adapters_do_not_make_a_functions_model_another(cli):
    def model():
        return MLP([8])

    for strategy in (Naive(), LoRA()):
        go(strategy, model)
    rows = {row["strategy"]: row for row in json.loads(cli("compare", "outputs", "--json")[1])}
    assert rows["lora"]["versus_baseline"]["baseline"] == "naive"


def test_compare_says_how_to_pool_ready_made_modules(cli):
    for seed in (0, 1):
        go(model=Net(), seed=seed)
    assert "a function that makes the model" in " ".join(cli("compare", "outputs")[1].split())


def test_the_order_of_given_tasks_is_part_of_the_protocol():
    data = from_arrays({"x": np.arange(80.0), "y": np.arange(80) % 2, "task": np.arange(80) // 40})
    record = go(scenario=Given(data)).record
    assert protocol_keys(record) != protocol_keys({**record, "tasks": record["tasks"][::-1]})


def test_the_record_states_what_was_used():
    p = 0.25
    config = go(changed(EWC(1), strength=7.0), lambda: Net(p)).record["config"]
    assert config["strategy"]["ewc"]["strength"] == 7
    assert config["model"]["_variables_"]["p"] == 0.25


def test_globals_and_class_attributes_count(monkeypatch):
    folders = [go(Scaled()).folder]
    monkeypatch.setattr(Scaled, "scale", 2.0)
    folders.append(go(Scaled()).folder)
    monkeypatch.setitem(globals(), "SHRINK", 0.1)
    folders.append(go(Scaled()).folder)
    monkeypatch.undo()
    assert len(set(folders)) == 3


def test_what_cannot_be_told_apart_is_never_reused():
    lock = threading.Lock()
    assert len({go(model=lambda: lock and Net()).folder for _ in range(2)}) == 2


def test_arrays_changed_in_place_are_other_data():
    scenario = ClassSplit(points(), 2)
    go(scenario=scenario)
    scenario.dataset.train.x[0] += 1
    with pytest.raises(DataError, match="data set has changed"):
        go(scenario=scenario)


@pytest.mark.parametrize("model", [MLP([4]), ResNet18(2), Net, lambda: Net()])
def test_weights_that_the_seed_draws_are_no_part_of_the_experiment(model):
    assert len({experiment_id(go(model=model, seed=seed).record) for seed in (0, 1)}) == 1


def test_other_starting_weights_are_another_experiment():
    def loaded():
        net = nn.Sequential(Net(), nn.Linear(8, 4))
        net[0].load_state_dict(torch.load("best.pt"))
        return net

    torch.save(Net().state_dict(), "best.pt")
    first, other_seed = go(model=loaded), go(model=loaded, seed=1)
    torch.save(Net().state_dict(), "best.pt")
    second = go(model=loaded)
    assert second.folder != first.folder
    assert experiment_id(other_seed.record) == experiment_id(first.record) != experiment_id(second.record)
    with pytest.raises(ConfigError, match="starts from other weights"):
        go(model=loaded, resume=first.folder)


def test_an_overwritten_checkpoint_is_another_experiment_and_a_moved_one_is_not(cli):
    timm = pytest.importorskip("timm")
    job = "dataset=mnist_5k scenario.tasks=[2] scenario.samples_per_task=20 strategy=ncm figures=false resume=true"
    job += " model=timm model.name=test_resnet model.size=16"

    def runs_after(name):
        assert cli(*job.split(), f"model.checkpoint={name}")[0] == 0
        return len(records())

    torch.save(timm.create_model("test_resnet").state_dict(), "best.pt")
    assert runs_after("best.pt") == 1
    Path("best.pt").rename("moved.pt")
    assert runs_after("moved.pt") == 1
    torch.save(timm.create_model("test_resnet").state_dict(), "moved.pt")
    assert runs_after("moved.pt") == 2
    assert len(json.loads(cli("compare", "outputs", "--json")[1])) == 2


PLUGIN = '''
import torch
import helper, named
from cl_bench import Strategy

CALLS = []
WEIGHT = 1.0

class Base(Strategy):
    def term(self, step):
        return step.features.abs().mean()

class Mine(Base):
    """Penalises features."""

    @torch.enable_grad()
    def loss(self, model, step):
        from late import OFFSET
        CALLS.append(1)  # Counted for no reason
        return {"term": WEIGHT * helper.double(self.term(step)) + OFFSET * getattr(named, "on" + "e")()}

class Unused(Strategy):
    size = 3
'''
FILES = {
    "mine.py": PLUGIN,
    "helper.py": "def double(x):\n    return 2 * x\n",
    "late.py": "OFFSET = 0\n",
    "named.py": "def one():\n    return 1.00\n",
}


@pytest.mark.parametrize(
    ("old", "new", "another"),
    [
        ("WEIGHT * helper", "WEIGHT + helper", True),
        ("WEIGHT = 1.0", "WEIGHT = 3.0", True),
        (".abs()", ".square()", True),
        ("2 * x", "3 * x", True),
        ("1.00", "2.00", True),
        ("OFFSET = 0", "OFFSET = 1", True),
        ("# Counted for no reason", "\n\n", False),
        ("Penalises features.", "Keeps the features small.", False),
        ("size = 3", "size = 4", False),
    ],
)
def test_an_edit_that_can_change_a_plugins_result_makes_a_new_run(cli, monkeypatch, old, new, another):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine/strategy").mkdir(parents=True)
    Path("mine/strategy/mine.yaml").write_text("# @package strategy.mine\n_target_: mine.Mine\n")
    job = ["--config-dir", "mine", *SMALL, "strategy=mine", "scenario.tasks=[2]", "train.steps=1", "resume=true"]
    for edit in [("", ""), (old, new)]:
        for name, text in FILES.items():
            Path("mine", name).write_text(text.replace(*edit))
            sys.modules.pop(name.removesuffix(".py"), None)
        importlib.invalidate_caches()
        for seed in (0, 1):
            assert cli(*job, f"seed={seed}")[0] == 0
    for name in FILES:
        del sys.modules[name.removesuffix(".py")]
    assert [row["n"] for row in json.loads(cli("compare", "outputs", "--json")[1])] == [2] * (1 + another)


def test_an_online_plugin_is_told_apart_too():
    def play(limit):
        class Threshold(Detector):
            def update(self, value):
                return value > limit

        quiet = {"figures": False, "quiet": True, "resume": True}
        return run_online(ConceptDrift(), Logistic(), Threshold(), rounds=50, repeats=1, **quiet).folder

    assert play(0.5) == play(0.5) != play(2.0)


def test_a_built_in_model_that_was_edited_is_not_rebuilt_without_the_edit():
    result = go(model=with_activation(1))
    with pytest.raises(ConfigError, match=r"load_run\(folder, model="):
        load_run(result.folder).predict(points().test.x, 0)
