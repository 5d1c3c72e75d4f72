import numpy as np
import pytest
import torch
from helpers import SGD, Spy, numbered, quick_run, weights
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cl_bench import Strategy
from cl_bench.models import MLP, Classifier
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, L2, MAS, SI, LwF, Naive


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


@pytest.mark.parametrize("method", [EWC, L2, SI, MAS, LwF])
def test_strength_zero_is_naive_bit_for_bit_and_more_differs_from_the_second_task_on(digits, method):
    def stages(strategy):
        result = quick_run(ClassSplit(digits, [2, 2]), [strategy, Spy(at_end=lambda model, _: flat(model))])
        return result.strategies["spy"].ends

    naive, zero, some = stages(Naive()), stages(method(strength=0)), stages(method(strength=1))
    assert torch.equal(naive[1], zero[1])
    assert torch.equal(naive[0], some[0])
    assert not torch.equal(naive[1], some[1])


@given(st.integers(0, 10**6), st.sampled_from([None, 0.0, 0.7, 1.0]))
def test_the_merged_penalty_equals_its_definition(seed, decay):
    torch.manual_seed(seed)
    model = Classifier(nn.Linear(1, 3), ClassSplit(numbered([2] * 3), 1, setting="class").build().spec)
    ewc, weight, past = EWC(strength=3), model.head.layer.weight, []
    for _ in range(4):
        past.append((torch.rand(3, 1) * (torch.rand(3, 1) > 0.4), weight.detach().clone()))
        ewc.consolidate(model, {"head.layer.weight": past[-1][0].clone()}, decay)
        weight.data += torch.randn(3, 1)
    if decay is not None:
        past = [(decay ** (3 - age) * importance, past[-1][1]) for age, (importance, _) in enumerate(past)]
    expected = 3 / 2 * sum((importance * (weight - anchor) ** 2).sum() for importance, anchor in past)
    assert ewc.penalty(model).item() == pytest.approx(expected.item(), rel=1e-4, abs=1e-6)


def test_adding_the_gradient_directly_equals_autograd(digits):
    class ThroughTheLoss(EWC):
        before_update = Strategy.before_update

        def loss(self, model, step):
            return {"penalty": self.penalty(model)}

    scenario = ClassSplit(digits, [2, 2, 2], setting="class")
    direct, autograd = (quick_run(scenario, method(strength=2), optimizer=SGD) for method in (EWC, ThroughTheLoss))
    torch.testing.assert_close(weights(direct), weights(autograd))


@pytest.mark.parametrize("method", [EWC, L2, SI, MAS])
def test_later_heads_are_protected(digits, method):
    result = quick_run(ClassSplit(digits, [3, 2, 5]), method())
    [strategy] = result.strategies.values()
    before = strategy.penalty(result.model)
    result.model.head.layers[1].weight.data += 0.5
    assert strategy.penalty(result.model) > before


@pytest.mark.parametrize("method", [EWC, L2, SI, MAS])
def test_no_strength_makes_sgd_diverge(digits, method):
    result = quick_run(ClassSplit(digits), method(strength=1e12), optimizer=SGD, train={"batch_size": 16})
    assert result.metrics["forgetting"] < 0.1


def test_the_penalty_takes_constant_memory(digits):
    result = quick_run(ClassSplit(digits, setting="domain"), EWC())
    assert {stage["memory_bytes"] for stage in result.record["curves"]["stage"]} == {8 * result.metrics["parameters"]}


def test_l2_is_the_distance_from_the_last_tasks_weights(digits):
    result = quick_run(ClassSplit(digits, [2, 2], setting="domain"), L2(strength=4))
    for weight in result.model.parameters():
        weight.data += 0.5
    assert result.strategies["l2"].penalty(result.model).item() == pytest.approx(
        result.metrics["parameters"] / 2, rel=1e-4
    )


def test_si_importance_is_the_path_integral(digits):
    spy = Spy(lambda model, _: (flat(model), torch.cat([weight.grad.flatten() for weight in model.parameters()])))
    result = quick_run(ClassSplit(digits, [2], setting="class"), [SI(damping=0.01), spy], optimizer=SGD)
    steps = result.strategies["spy"].steps
    # Under plain SGD each move is -lr * gradient.
    start = steps[0][0] + 0.1 * steps[0][1]
    expected = sum(0.1 * gradient**2 for _, gradient in steps) / ((steps[-1][0] - start) ** 2 + 0.01)
    found = torch.cat([importance.flatten() for importance in result.strategies["si"].importance.values()])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("setting", ["task", "class"])
def test_lwf_distils_each_old_head_or_the_old_classes(digits, setting):
    class Checked(LwF):
        def loss(self, model, step):
            terms = super().loss(model, step)
            if step.task.index == 2:
                parts = [(0, [0, 1, 2]), (1, [3, 4])] if setting == "task" else [(None, [0, 1, 2, 3, 4])] * 2
                expected = sum(
                    nn.functional.cross_entropy(
                        model(step.x, t)[:, old] / 3, (self.teacher(step.x, t)[:, old] / 3).softmax(1)
                    )
                    for t, old in parts
                )
                self.errors = [
                    *getattr(self, "errors", []),
                    abs(terms["distillation"].item() / (0.5 * expected.item()) - 1),
                ]
            return terms

    result = quick_run(ClassSplit(digits, [3, 2, 5], setting=setting), Checked(strength=0.5, temperature=3), MLP([16]))
    assert np.max(result.strategies["checked"].errors) < 1e-5
