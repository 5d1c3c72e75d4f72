from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from helpers import Spy, batchnorm_net, numbered, quick_run, records, row_numbers, same_state
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from cl_bench import load_run
from cl_bench.data import Dataset, Split
from cl_bench.errors import ConfigError
from cl_bench.models import MASKED
from cl_bench.scenarios import Batch, ClassSplit, Given
from cl_bench.strategies import EWC, WA, BiC, ICaRL, LoRA, Replay
from cl_bench.strategies.bic import hold_out
from cl_bench.strategies.parts.exemplars import DistillingOldClasses
from cl_bench.testing import check_strategy

FEW = {"steps": 4, "batch_size": 32}


def split(digits, tasks=(2, 3, 1), **options):
    return ClassSplit(digits, list(tasks), **{"setting": "class", "samples_per_task": 120, **options})


def copied(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def rows_of(model):
    """The head's weights and biases, in the order of the outputs."""
    layers = [layer for layer, _ in model.head.blocks()]
    return [np.concatenate([getattr(one, part).numpy(force=True) for one in layers]) for part in ("weight", "bias")]


@pytest.mark.parametrize("kind", [WA, BiC])
@pytest.mark.parametrize("outputs", ["seen", "all"])
def test_the_loss_weighs_distillation_by_the_old_classes_share(digits, kind, outputs):
    checked = set()

    class Checked(kind):
        def after_update(self, model, step):
            if step.phase != "main":
                return
            logits = step.logits.numpy(force=True).astype(float)
            expected = -log_softmax(logits, 1)[np.arange(len(logits)), step.batch.y].mean()
            old, seen = [(0, 2), (2, 5), (5, 6)][step.task.index]
            if old:
                targets = softmax(self.teacher(step.x).numpy()[:, :old] / 2, 1)
                distillation = -(targets * log_softmax(logits[:, :old] / 2, 1)).sum(1).mean()
                expected = (1 - old / seen) * expected + old / seen * distillation
            assert float(step.log["loss"]) == pytest.approx(expected, rel=1e-5)
            checked.add(step.task.index)

    quick_run(split(digits), Checked(30), train={**FEW, "outputs": outputs})
    assert checked == {0, 1, 2}


@pytest.mark.parametrize("head", ["linear", "growing"])
@pytest.mark.parametrize(("stretch", "shrink_only"), [(3, True), (0.3, True), (0.3, False)])
def test_wa_scales_the_new_rows_to_the_old_norm_and_teaches_with_them(digits, head, stretch, shrink_only):
    def stretched(model, task):
        for layer, outputs in model.head.blocks():
            layer.weight.data[torch.tensor(outputs) >= 5] *= stretch if task.index == 2 else 1
        return rows_of(model)

    strategies = [Spy(at_end=stretched), WA(30, shrink_only=shrink_only)]
    result = quick_run(split(digits, [2, 3, 2]), strategies, train={**FEW, "head": head})
    weight, bias = result.strategies["spy"].ends[-1]
    norms = np.linalg.norm(weight, axis=1)
    gamma = norms[:5].mean() / norms[5:7].mean()
    assert (gamma < 1) == (stretch > 1)
    weight[5:7] *= min(gamma, 1) if shrink_only else gamma
    for model in (result.model, result.strategies["wa"].teacher):
        np.testing.assert_allclose(rows_of(model)[0], weight, rtol=1e-5)
        np.testing.assert_array_equal(rows_of(model)[1], bias)


def test_wa_refuses_a_head_that_ignores_norms(digits):
    with pytest.raises(ConfigError, match=r"wa aligns .* train\.head=cosine"):
        quick_run(split(digits), WA(), train={"head": "cosine"})
    assert records() == []


@given(st.lists(st.integers(1, 25), min_size=1, max_size=5), st.integers(1, 8))
def test_the_held_out_rows_are_balanced_and_no_class_leaves_training(sizes, per_class):
    y = torch.from_numpy(np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes)))
    data = Batch(torch.arange(len(y))[:, None], y[:, None].repeat(1, 4)).as_samples()
    training, balanced = (part.load() for part in hold_out(data, per_class, np.random.default_rng(1)))
    assert balanced.y.bincount().tolist() == [per_class] * len(sizes)
    assert training.y.bincount().tolist() == [size - min(per_class, size // 2) for size in sizes]
    trained, held = set(training.x.flatten().tolist()), set(balanced.x.flatten().tolist())
    assert trained | held == set(range(len(y)))
    assert all(sizes[y[row]] == 1 for row in trained & held)


def test_bic_holds_out_a_tenth_of_the_exemplars_and_as_many_of_each_new_class():
    spy = Spy(lambda model, step: (step.task.index, step.phase, row_numbers(step.x)))

    class Watched(BiC):
        def after_update(self, model, step):
            spy.after_update(model, step)

    quick_run(ClassSplit(numbered([100] * 4), 2, setting="class"), Watched(80, steps=1), train={"epochs": 1})
    main, second = (
        [row for task, phase, rows in spy.steps if (task, phase) == (1, name) for row in rows]
        for name in ("main", "bias_correction")
    )
    assert Counter(row // 100 for row in second) == {0: 4, 1: 4, 2: 4, 3: 4}
    assert Counter(row // 100 for row in main) == {0: 36, 1: 36, 2: 96, 3: 96}
    assert not set(main) & set(second)


def fixed_batchnorm_net():
    """Its weights do not train, but its statistics do."""
    net = batchnorm_net()
    net(torch.zeros(2, 1, 28, 28))
    return net.requires_grad_(False)


@pytest.mark.parametrize(
    ("head", "net"),
    [("linear", batchnorm_net), ("cosine", batchnorm_net), ("growing", batchnorm_net), ("linear", fixed_batchnorm_net)],
)
def test_only_the_tasks_alpha_and_beta_move_in_stage_two_and_never_again(digits, head, net):
    moved = {}

    class Watched(BiC):
        def phases(self, model, task, data):
            for phase in super().phases(model, task, data):
                before = copied(model)
                yield phase
                after = copied(model)
                moved[task.index, phase.name] = {name for name in after if not after[name].equal(before[name])}

    optimizer = partial(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01)
    quick_run(split(digits), [Watched(30, steps=3), EWC(1)], net, optimizer=optimizer, train={**FEW, "head": head})
    assert (0, "bias_correction") not in moved
    for task in (1, 2):
        assert moved[task, "bias_correction"] == {f"head.corrections.{task}.{name}" for name in ("alpha", "beta")}
        assert any("running_mean" in name for name in moved[task, "main"])
        assert not any("corrections" in name for name in moved[task, "main"])


def test_the_corrected_model_predicts_and_is_the_next_teacher(digits):
    result = quick_run(split(digits), BiC(30, steps=5), train=FEW)
    model = result.model.eval()
    x = digits.test.x[:20]
    weight, bias = rows_of(model)
    expected = model.features(x).numpy(force=True) @ weight.T + bias
    for task, columns in [(1, slice(2, 5)), (2, slice(5, 6))]:
        alpha, beta = map(float, model.head.corrections[task].parameters())
        assert alpha != 1
        expected[:, columns] = alpha * expected[:, columns] + beta
    teacher = result.strategies["bic"].teacher
    np.testing.assert_allclose(teacher(x)[:, :6], expected[:, :6], atol=1e-5)
    np.testing.assert_allclose(result.predict_proba(x)[:, :6], softmax(expected[:, :6], 1), atol=1e-5)
    teacher.stage = 1
    assert (teacher(x)[:, 5:] == MASKED).all()


def test_stage_two_finds_the_minimum_of_its_loss(digits):
    gradients = []

    class Watched(BiC):
        def before_update(self, model, step):
            if step.phase == "bias_correction":
                correction = model.head.corrections[1]
                raw = model.head.uncorrected(step.features).numpy(force=True)[:, :4]
                alpha, beta = correction.alpha.item(), correction.beta.item()
                error = softmax(np.hstack([raw[:, :2], alpha * raw[:, 2:] + beta]), 1) - np.eye(4)[step.batch.y]
                gradients.append([(error * raw)[:, 2:].sum(1).mean(), error[:, 2:].sum(1).mean() + 0.1 * beta])

    quick_run(split(digits, [2, 2]), Watched(40, held_out=0.5, steps=300), train={"steps": 10})
    assert np.abs(gradients[0]).max() > 0.05
    assert np.abs(gradients[-1]).max() < 0.005


def test_bias_correction_helps_on_validation_data(digits):
    scenario = ClassSplit(digits, [2, 2, 2], setting="class", validation=0.2)
    uncorrected, corrected = (
        quick_run(scenario, strategy, train={"steps": 50}).record["metrics"]["final_accuracy"]
        for strategy in (DistillingOldClasses(40, None, 2.0), BiC(40, steps=50))
    )
    assert corrected > uncorrected + 0.05


@pytest.mark.parametrize("kind", [WA, BiC])
def test_a_class_that_comes_again_is_learned_as_a_new_one(kind):
    x = torch.linspace(0, 1, 60)[:, None]
    rows = Split(x, np.repeat([0, 1, 0, 1, 1, 2], 10), task=np.repeat([0, 1, 2], 20))
    scenario = Given(Dataset("recurring", rows, rows, [0, 1, 2], tasks=["1", "2", "3"]), setting="class")
    result = quick_run(scenario, kind(30), train=FEW)
    by_task = {row["task"]: row for row in result.record["curves"]["train"] if "phase" not in row}
    assert by_task[2]["distillation"] == 0
    assert by_task[2]["task_loss"] > 0


@pytest.mark.parametrize("strategy", [WA(30), BiC(30, steps=4), [BiC(30, steps=4), EWC()]])
def test_conformance(strategy):
    check_strategy(strategy)


@pytest.mark.parametrize("strategy", [WA(30), BiC(30, steps=3)])
@pytest.mark.parametrize("trainer", [{}, {"accumulate_grad_batches": 2, "precision": "bf16-mixed"}])
def test_a_stored_run_opens_and_counts_its_memory(digits, strategy, trainer):
    result = quick_run(split(digits), strategy, train=FEW, trainer=trainer)
    stored = load_run(result.folder)
    x = digits.test.x[:20]
    np.testing.assert_array_equal(stored.predict_proba(x), result.predict_proba(x))
    assert same_state(stored.learner.strategy.state_dict(), result.learner.strategy.state_dict())
    tags_and_rank = 5 * 8
    assert stored.learner.strategy.memory_bytes() == 30 * (784 + tags_and_rank) + result.model.n_bytes()


@pytest.mark.parametrize("strategy", [WA(1), WA(per_class=1), BiC(1, steps=2), BiC(per_class=1, steps=2)])
def test_tiny_classes_and_capacities(strategy):
    result = quick_run(ClassSplit(numbered([1, 9, 2, 1, 1, 5]), 3, setting="class"), strategy, train={"steps": 2})
    assert np.isfinite(result.predict_proba(torch.rand(3, 1))).all()
    assert len(result.strategies[strategy.name].memory) == (6 if strategy.per_class else 1)


@pytest.mark.parametrize("kind", [WA, BiC])
def test_what_cannot_work_is_refused(digits, kind):
    for setting in ("task", "domain"):
        with pytest.raises(ConfigError, match=f"{kind.name} is not made for the {setting} setting"):
            quick_run(split(digits, [2, 2], setting=setting), kind())
    for other in (Replay(), ICaRL(), LoRA()):
        with pytest.raises(ConfigError, match="cannot be combined"):
            quick_run(split(digits), [kind(), other])
