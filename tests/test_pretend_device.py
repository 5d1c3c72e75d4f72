"""The pretend device refuses what a real one does, and so finds faults that are planted for it."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_device import pretend
from torch import nn

import check_gpu
from cl_bench import Strategy

FAULTS = {
    "adding": (lambda x: x + torch.ones(3), "same device"),
    "joining": (lambda x: torch.cat([x, torch.ones(3)]), "same device"),
    "a layer left behind": (lambda x: nn.Linear(3, 1)(x), "same device"),
    "a total on the CPU": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "indexing": (lambda x: torch.ones(3)[x.long()], "same device"),
    "putting": (lambda x: x.__setitem__(x.long(), torch.ones(3)), "same device"),
    "a gradient": (lambda x: setattr(x, "grad", torch.ones(3)), "same device"),
    "a generator": (lambda x: torch.rand(3, device=x.device, generator=torch.Generator()), "same device"),
    "numpy": (lambda x: x.numpy(), "NumPy"),
    "asarray": (np.asarray, "NumPy"),
    "integer products": (lambda x: x.long()[None] @ x.long()[:, None], "integers"),
    "another device": (lambda x: x.to("cuda:1"), "has no cuda:1"),
    "memory": (lambda x: x.repeat(1000), "out of memory"),
}


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("name", FAULTS)
def test_it_refuses(kind, name):
    fault, message = FAULTS[name]
    with pretend(kind, free_bytes=1000), pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(3, device=kind))


def test_only_mps_lacks_float64():
    with pretend("cuda"):
        assert torch.ones(3).cuda().double().is_cuda
    with pretend("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(3).to("mps").double()


def test_views_gradients_and_saved_tensors_keep_their_place():
    file = io.BytesIO()
    with pretend("cuda"):
        layer = nn.Linear(3, 2).cuda()
        (layer(torch.ones(3, device="cuda")) * torch.tensor(2.0)).sum().backward()
        torch.save([layer.weight.detach()[0], layer.weight.grad, layer.bias.cpu()], file)
        file.seek(0)
        assert [str(tensor.device) for tensor in torch.load(file)] == ["cuda:0", "cuda:0", "cpu"]
        assert layer.cpu().weight.grad.numpy().tolist() == [[2.0] * 3] * 2


def test_it_counts_the_waits_of_the_host():
    with pretend("cuda") as gpu:
        x = torch.ones(3).to("cuda", non_blocking=True).exp()
        assert not gpu.waits
        for wait in (lambda: x.sum().item(), x.cpu, x.nonzero, lambda: x[x > 0], torch.ones(1).cuda):
            wait()
    assert gpu.waits.total() == 5
    assert all(place.startswith(__file__) for place in gpu.waits)


class LeavesItsWeightsBehind(Strategy):
    def loss(self, model, step):
        return {"penalty": (step.logits.softmax(1) * torch.ones(6)).mean()}


class SumsInDouble(Strategy):
    def end_task(self, model, task):
        self.total = task.train.load().x.double().sum()


class ForgetsItsState(Strategy):
    transient = ("seen",)
    seen = 0

    def end_task(self, model, task):
        self.seen += 1

    def predict(self, model, x, task_id):
        return model(x, task_id) * (1 if self.seen > model.stage else -1)


def check(monkeypatch, capsys, kind, strategy):
    monkeypatch.setattr(check_gpu, "strategy_named", lambda name: strategy())
    monkeypatch.setattr(check_gpu, "PRECISIONS", {kind: ()})
    with pretend(kind):
        status = check_gpu.main(["--strategies", "naive", "--images", "0"])
    return status, *capsys.readouterr()


@pytest.mark.parametrize(
    ("kind", "strategy", "cell", "cause"),
    [
        ("cuda", LeavesItsWeightsBehind, "ERROR", "same device"),
        ("mps", SumsInDouble, "ERROR", "float64"),
        ("cuda", ForgetsItsState, "FAILED", "naive, resumed"),
    ],
)
def test_the_gpu_check_fails_on_a_planted_fault(monkeypatch, capsys, kind, strategy, cell, cause):
    status, table, errors = check(monkeypatch, capsys, kind, strategy)
    assert status == 1
    assert cell in table
    assert cause in errors


@pytest.mark.parametrize(("kind", "words"), [("cuda", []), ("cpu", ["--accelerator", "cpu"])])
def test_the_gpu_check_passes_and_times_the_benchmark(monkeypatch, capsys, kind, words):
    monkeypatch.setattr(check_gpu, "BENCHMARK", {"replay": check_gpu.BENCHMARK["replay"]})
    with pretend(kind):
        assert check_gpu.main([*words, "--strategies", "ridge", "--images", "200"]) == 0
    table = capsys.readouterr().out
    assert f"{kind} s" in table
    assert [line.split()[1:3] for line in table.splitlines() if "ridge" in line] == [["0.0", "0.0"]]
    assert not list(Path().iterdir())


def test_the_gpu_check_does_not_pass_without_a_gpu(capsys):
    with pretend("cpu"), pytest.raises(SystemExit, match="2"):
        check_gpu.main([])
    assert "no GPU" in capsys.readouterr().err
