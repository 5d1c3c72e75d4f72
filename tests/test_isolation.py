from functools import partial

import pytest
import torch
from helpers import Spy, batchnorm_net, numbered, quick_run
from torch import nn

from cl_bench.errors import ConfigError
from cl_bench.models import MLP
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.lora import LoRALayer
from cl_bench.scenarios import ClassSplit, Permuted, Rotated
from cl_bench.strategies import GPM, Cumulative, Frozen, GDumb, Joint, LoRA, LwF, PackNet, Progressive, Separate
from cl_bench.strategies.gpm import grow_basis, grow_basis_from_few

EXPERTS = [LoRA, Frozen, Separate, Progressive, PackNet]
RESTLESS = partial(torch.optim.SGD, lr=0.02, momentum=0.9, weight_decay=0.01)


@pytest.mark.parametrize("pretrained", [False, True])
@pytest.mark.parametrize("method", EXPERTS)
def test_old_logits_never_move_despite_batchnorm_momentum_and_weight_decay(digits, method, pretrained):
    class Watched(method):
        def end_task(self, model, task):
            super().end_task(model, task)
            self.logits = [*getattr(self, "logits", []), self.predict(model, digits.test.x[::20], task.index)]

    def backbone():
        network = batchnorm_net()
        network.pretrained = pretrained
        return network

    # LoRA's default under momentum is cautious, for deep networks, and this run has few steps.
    watched = Watched(scale=4.0) if method is LoRA else Watched()
    result = quick_run(ClassSplit(digits, [3, 2, 5]), watched, backbone, optimizer=RESTLESS, train={"batch_size": 32})
    strategy = result.strategies["watched"]
    with result.model.evaluating():
        for task, logits in enumerate(strategy.logits):
            assert torch.equal(strategy.predict(result.model, digits.test.x[::20], task), logits)
    assert result.metrics["forgetting"] == 0
    assert result.metrics["average_accuracy"] > (0.45 if method is Frozen else 0.8)  # Chance is 0.34.


@pytest.mark.parametrize("base", [nn.Linear(6, 4), nn.Conv2d(6, 4, 3, stride=2, padding=1, groups=2)])
def test_an_adapter_starts_as_no_change_and_learns_from_the_first_step(base):
    layer = LoRALayer(base.requires_grad_(False), range(1), rank=2, scale=2.0, switch=ExpertSwitch())
    x = torch.randn(3, 6, 6, 6)
    assert torch.equal(layer(x), base(x))
    layer(x).square().sum().backward()
    torch.optim.SGD(layer.adapter.parameters(), lr=0.01).step()
    assert not torch.allclose(layer(x), base(x))
    assert torch.linalg.matrix_rank((layer.weight - base.weight).flatten(1), atol=1e-5) == 2
    torch.testing.assert_close(layer(x), torch.func.functional_call(base, {"weight": layer.weight}, x))


@pytest.mark.parametrize("scenario", [partial(ClassSplit, setting="class"), Rotated])
def test_samples_are_routed_well_and_on_their_own(digits, scenario):
    result = quick_run(scenario(digits), LoRA(), MLP([200]), train={"batch_size": 32})
    assert result.metrics["average_accuracy"] > 0.7
    x = digits.test.x[::25]
    assert result.predict(x).tolist() == [result.predict(row[None]).item() for row in x]


def test_lora_trains_only_its_adapter_and_head_and_counts_them_as_memory(digits):
    metrics = quick_run(ClassSplit(digits), LoRA(rank=4)).metrics
    assert metrics["trainable_parameters"] == 4 * (784 + 32) + 2 * 33
    assert metrics["memory_bytes"] == 4 * 4 * 4 * (784 + 32)


def test_a_progressive_column_reads_the_earlier_ones_and_a_separate_one_does_not(digits):
    for method, reads in [(Progressive, True), (Separate, False)]:
        result = quick_run(ClassSplit(digits, [2, 2]), method(), MLP([16, 16]))
        before = result.model(digits.test.x, 1)
        next(result.model.backbone.columns[0].parameters()).data += 1
        assert torch.equal(result.model(digits.test.x, 1), before) != reads


def test_packnet_shares_the_weights_out_equally(digits):
    [(pack, _)] = quick_run(ClassSplit(digits, [2] * 4), PackNet()).strategies["packnet"].packs
    assert pack.owner.flatten().long().bincount().tolist() == [784 * 32 // 4] * 4


@pytest.mark.parametrize("optimizer", [RESTLESS, partial(torch.optim.AdamW, lr=0.01)])
def test_gpm_changes_no_weight_within_the_old_subspace(digits, optimizer):
    class Watched(GPM):
        def end_task(self, model, task):
            if task.index == 1:
                self.first_bases = dict(self.bases)
            super().end_task(model, task)

    spy = Spy(at_end=lambda model, _: {name: value.clone() for name, value in model.backbone.state_dict().items()})
    result = quick_run(ClassSplit(digits, [2, 2]), [Watched(0.9), spy], batchnorm_net, optimizer=optimizer)
    (before, after), bases = result.strategies["spy"].ends, result.strategies["watched"].first_bases
    assert len(bases) == 2
    for name in before:
        change = after[name] - before[name]
        if (basis := bases.get(name.removesuffix(".weight"))) is None:
            assert not change.any(), name
        else:
            assert (change.flatten(1) @ basis).norm() < 1e-3 * change.norm()


def test_a_basis_takes_the_fewest_directions_that_reach_the_threshold():
    energy = torch.diag(torch.tensor([50.0, 30, 15, 5]))
    first = grow_basis(torch.zeros(4, 0), energy, 0.75)
    assert first.abs().sum(1).tolist() == [1, 1, 0, 0]
    assert grow_basis(first, energy, 0.9).abs().sum(1).tolist() == [1, 1, 1, 0]
    assert grow_basis(first, energy, 0.7).shape == (4, 2)


def test_few_inputs_give_the_basis_that_their_energy_does():
    torch.manual_seed(0)
    few = full = torch.zeros(40, 0)
    for inputs in torch.randn(8, 9, 40):
        few, full = grow_basis_from_few(few, inputs, 0.8), grow_basis(full, inputs.T @ inputs, 0.8)
        torch.testing.assert_close(few @ few.T, full @ full.T, atol=1e-4, rtol=0)


def test_lora_keeps_what_a_subclass_of_a_layer_does():
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(nn.functional.pad(x, (0, 1, 0, 1)), self.weight / self.weight.std(), self.bias)

    base, x = Standardised(2, 3, 2), torch.randn(4, 2, 5, 5)
    layer = LoRALayer(base, range(1), rank=2, scale=1, switch=ExpertSwitch())
    assert torch.equal(layer(x), base(x))
    layer(x).square().sum().backward()
    assert layer.adapter.up.grad.any()


def test_an_orthogonal_adapter_with_no_directions_left_is_not_wiped_out():
    layer = LoRALayer(nn.Linear(4, 3), range(3), rank=2, scale=1, switch=ExpertSwitch())
    for task in range(3):
        layer.avoid_earlier(task)
    first, second, third = (adapter.down for adapter in layer.adapters.values())
    assert (second @ first.T).abs().max() < 1e-6
    assert third.norm() > 0.1


def test_distillation_cannot_move_an_old_experts_head(digits):
    assert quick_run(ClassSplit(digits, [2, 2, 2]), [LoRA(), LwF(100)]).metrics["backward_transfer"] == 0


@pytest.mark.parametrize("chooser", [Joint, Cumulative, GDumb])
def test_experts_cannot_train_on_mixed_tasks(digits, chooser):
    with pytest.raises(ConfigError, match="mixes the tasks"):
        quick_run(ClassSplit(digits), [chooser(), LoRA()])


@pytest.mark.parametrize(
    ("strategy", "hidden", "tasks", "reason"),
    [(Frozen(), [20000], 2, "square matrix"), (Progressive(), [400, 400], 999, "GB")],
)
def test_what_would_not_fit_in_memory_is_refused(strategy, hidden, tasks, reason):
    with pytest.raises(ConfigError, match=reason):
        quick_run(Permuted(numbered([2, 2]), tasks), strategy, MLP(hidden))
