import inspect
import runpy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, Spy, quick_run

from cl_bench.models import CNN, MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.training.overheads import stepper

OPTIMIZERS = [
    partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    partial(torch.optim.Adam, fused=True),
    torch.optim.AdamW,
    torch.optim.Adagrad,
    torch.optim.RMSprop,
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_the_short_step_gives_the_bits_of_pytorchs_own(make):
    def trained(short):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(5, 3), torch.randn(7, 5)
        optimizer = make(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            (stepper(optimizer) if short else optimizer.step)()
        return model.weight

    assert torch.equal(trained(short=True), trained(short=False))
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("when", ["pre", "post"])
@pytest.mark.parametrize("table", ["_optimizer_step_{}_hooks", "_global_optimizer_{}_hooks"])
def test_without_a_private_table_of_hooks_the_step_is_the_public_one(monkeypatch, table, when):
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    assert stepper(optimizer) != optimizer.step
    monkeypatch.delattr(
        inspect.getmodule(torch.optim.Optimizer) if "global" in table else optimizer, table.format(when)
    )
    assert stepper(optimizer) == optimizer.step


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("missing", [None, "the product", "the test for vmap"])
def test_without_onednns_private_calls_a_dense_layer_is_the_public_one(monkeypatch, missing):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC"}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    if missing == "the product":
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    elif missing:
        monkeypatch.delattr(torch._C, "_are_functorch_transforms_active")
    layer = runpy.run_path(ROOT / "cl_bench/models/dense.py")["Dense"](300, 200)
    assert ("OneDnn" in layer(torch.ones(150, 300)).grad_fn.name()) == (missing is None)


def test_an_optimizers_hooks_still_run(digits):
    calls = []

    def hooked(weights):
        optimizer = torch.optim.SGD(weights, lr=0.1)
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        return optimizer

    quick_run(ClassSplit(digits, 2), Spy(), optimizer=hooked, train={"steps": 3})
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("model", "batch_size", "threads"), [(MLP([100, 100]), 10, 1), (MLP([100, 100]), 128, 2), (CNN(hidden=[8]), 10, 2)]
)
def test_only_small_steps_run_on_one_thread(digits, model, batch_size, threads):
    spy = Spy(*[lambda *_: torch.get_num_threads()] * 2)
    scenario = ClassSplit(digits, [2])
    seen = quick_run(scenario, spy, model, threads=2, train={"steps": 1, "batch_size": batch_size}).strategies["spy"]
    assert (seen.steps, seen.ends) == ([threads], [2])
