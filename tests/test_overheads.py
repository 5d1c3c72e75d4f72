from functools import partial

import pytest
import torch
from helpers import Spy, quick_run

from cl_bench.models import CNN, MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.training.overheads import backward, stepper

OPTIMIZERS = [
    partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    partial(torch.optim.Adam, fused=True),
    torch.optim.AdamW,
    torch.optim.Adagrad,
    torch.optim.RMSprop,
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_the_short_ways_give_the_bits_of_pytorchs_own(make):
    def trained(short):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(5, 3), torch.randn(7, 5)
        optimizer = make(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            (backward if short else torch.Tensor.backward)(model(x).square().mean())
            (stepper(optimizer) if short else optimizer.step)()
        return model.weight

    assert torch.equal(trained(short=True), trained(short=False))
    assert torch.is_grad_enabled()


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
