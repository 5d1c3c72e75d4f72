import math

import numpy as np
import pytest
import torch
from helpers import batchnorm_net
from torch import nn

from cl_bench.data import Dataset, Split
from cl_bench.models import CNN, MLP, Classifier, ResNet18
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, MAS, Task
from cl_bench.strategies.parts import sensitivity
from cl_bench.strategies.parts.fisher import fisher_diagonal


def two_weight_case(repeats=1):
    split = Split(torch.ones(2 * repeats, 1), np.tile([0, 1], repeats))
    sequence = ClassSplit(Dataset("pair", split, split, [0, 1]), tasks=1, setting="class").build()
    layer = nn.Linear(1, 2, bias=False)
    layer.weight.data = torch.tensor([[math.log(4)], [0.0]])
    return Classifier(layer, sequence.spec), sequence.train[0]


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(("kind", "expected"), [("exact", 0.16), ("empirical", 0.34)])
def test_the_known_fisher_at_any_batch_size(kind, expected, rows, monkeypatch):
    monkeypatch.setattr(sensitivity, "_MAX_ROWS", rows)
    [fisher] = fisher_diagonal(*two_weight_case(), kind, None).values()
    assert fisher.flatten().tolist() == pytest.approx([expected] * 2)


def test_the_sampled_fisher_tends_to_the_exact_one():
    [fisher] = fisher_diagonal(*two_weight_case(10000), "sampled", np.random.default_rng(0)).values()
    assert fisher.flatten().tolist() == pytest.approx([0.16] * 2, abs=0.007)


def test_the_known_penalty():
    model, data = two_weight_case()
    ewc = EWC(strength=10)
    ewc.rng = None
    ewc.end_task(model, Task(0, data))
    assert ewc.penalty(model) == 0
    model.head.layer.weight.data[0] += 0.5
    assert ewc.penalty(model).item() == pytest.approx(0.2)


class Awkward(nn.Module):
    """A layer called twice, a tied weight, a bare parameter, attention, an embedding and a recurrence."""

    def __init__(self):
        super().__init__()
        self.rows, self.twice, self.tied = nn.Linear(28, 8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.token, self.embedding = nn.Parameter(torch.randn(8)), nn.Embedding(2, 8)
        self.attention, self.recurrence = nn.MultiheadAttention(8, 2, batch_first=True), nn.LSTM(8, 8, batch_first=True)
        self.norm, self.activation = nn.LayerNorm(8), nn.PReLU()

    def forward(self, x):
        h = self.rows(x[:, 0, 10:13]).relu_() + self.token + self.embedding((x[:, 0, 10:13, 14] > 0).long())
        h = self.norm(self.recurrence(self.attention(h, h, h)[0])[0]).mean(1)
        h = self.twice(self.twice(h).tanh())
        return self.activation(self.tied(h) @ self.tied.weight)


def odd_convolutions():
    return nn.Sequential(
        nn.Conv2d(1, 4, (3, 5), stride=(2, 3), padding=(0, 2)),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 4, 3, groups=2, dilation=2),
        nn.GroupNorm(2, 4),
        nn.Conv2d(4, 2, 3, padding="same", padding_mode="reflect"),
        nn.Flatten(2),
        nn.Conv1d(2, 2, 5, stride=4),
        nn.Tanh(),
    )


MODELS = [
    lambda: MLP([12, 12]),
    lambda: CNN((3, 4), [8]),
    lambda: ResNet18(2),
    batchnorm_net,
    odd_convolutions,
    Awkward,
]


def slow_mean(model, data, per_sample):
    """`per_sample` maps one sample's logits to (scalar, weight) pairs."""
    totals = {}
    for sample in data.batches(1):
        for scalar, weigh in per_sample(model(sample.x, 1)[0]):
            model.zero_grad()
            scalar.backward(retain_graph=True)
            for name, weight in model.named_parameters():
                if weight.grad is not None:
                    totals[name] = totals.get(name, 0) + weigh(weight.grad) / len(data)
    return totals


def assert_same_importance(fast, slow):
    assert fast.keys() == slow.keys()
    for name, value in slow.items():
        assert (fast[name] - value).norm() <= 1e-3 * value.norm() + 1e-7, name


@pytest.mark.parametrize("backbone", MODELS)
@pytest.mark.parametrize("setting", ["task", "class"])
def test_the_exact_fisher_of_every_layer_type_equals_a_loop_over_samples_and_labels(digits, backbone, setting):
    torch.manual_seed(0)
    sequence = ClassSplit(digits, [2, 3], setting=setting, samples_per_task=6).build()
    model = Classifier(backbone(), sequence.spec)
    fast = fisher_diagonal(model, sequence.train[1], "exact", None)

    def per_label(logits):
        return [(log_p, lambda g, log_p=log_p: log_p.exp().item() * g**2) for log_p in logits.log_softmax(0)]

    assert_same_importance(fast, slow_mean(model.eval(), sequence.train[1], per_label))


@pytest.mark.parametrize("backbone", MODELS)
def test_mas_importance_equals_a_loop_over_samples(digits, backbone):
    torch.manual_seed(0)
    sequence = ClassSplit(digits, [2, 3], samples_per_task=6).build()
    model, mas = Classifier(backbone(), sequence.spec), MAS()
    mas.rng = None
    mas.end_task(model, Task(1, sequence.train[1]))
    slow = slow_mean(model.eval(), sequence.train[1], lambda logits: [(logits[2:].square().sum(), torch.abs)])
    assert_same_importance(mas.importance, slow)


@pytest.mark.parametrize("backbone", MODELS[:4])
def test_the_built_in_models_never_take_the_slow_way(digits, backbone, monkeypatch):
    sequence = ClassSplit(digits, samples_per_task=20).build()
    slow, asked = sensitivity._sample_by_sample, []
    monkeypatch.setattr(sensitivity, "_sample_by_sample", lambda *args: asked.append(args[-1]) or slow(*args))
    fisher_diagonal(Classifier(backbone(), sequence.spec), sequence.train[0], "exact", None)
    assert asked == [[]]


def test_the_fisher_leaves_the_model_as_it_was(digits):
    sequence = ClassSplit(digits, samples_per_task=20).build()
    model = Classifier(batchnorm_net(), sequence.spec)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    fisher_diagonal(model, sequence.train[0], "exact", None)
    assert model.training
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())
