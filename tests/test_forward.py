"""The forward pass, the heads and the objective."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Spy, quick_run, same_state, weights
from test_resume import Trip
from torch import nn
from torch.nn.functional import cosine_similarity, mse_loss

from cl_bench import Strategy, load_run
from cl_bench.api import DEFAULT_OPTIMIZER
from cl_bench.metrics.progress import Listener
from cl_bench.models import MASKED, MLP, Classifier, Head, Output
from cl_bench.objectives import Objective
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import DERPP, EWC, GPM, Frozen, LoRA, LwF, Naive, PackNet, Progressive, Replay, Separate
from cl_bench.strategies.composite import Composite
from cl_bench.strategies.parts.fisher import fisher_diagonal
from cl_bench.testing import check_strategy
from cl_bench.training.learner import Learner
from cl_bench.training.loop import TaskLoop
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainers import RunTrainer


@pytest.mark.parametrize("method", [LoRA, Separate, Progressive, PackNet, Frozen])
def test_the_model_is_a_function_of_its_arguments(digits, method):
    scenario = ClassSplit(digits, [2, 2, 2])
    result = quick_run(scenario, method(), MLP([32, 32]), train={"steps": 20})
    tests = [test.load() for test in scenario.build().test]
    for model in (result.model.eval(), load_run(result.folder).model.eval()):
        alone = {task: model(tests[task].x, task) for task in (1, 0, 2)}
        accuracies = [(alone[task].argmax(1) == tests[task].y).double().mean().item() for task in range(3)]
        assert accuracies == [row[-1] for row in result.record["accuracy_matrix"]]
        mixed = tests[0].join(tests[1]).join(tests[2])
        order = torch.randperm(len(mixed), generator=torch.Generator().manual_seed(0))
        together = torch.cat([alone[task] for task in range(3)])
        torch.testing.assert_close(model(mixed.x[order], mixed.task[order]), together[order])
        assert torch.equal(model.features(mixed.x), model.features(mixed.x, 2))


@pytest.mark.parametrize("method", [LoRA, Separate, PackNet])
def test_a_teacher_keeps_its_expert_through_a_resume(digits, method):
    def job(trip=None, **options):
        Trip.at = trip
        return quick_run(ClassSplit(digits, [2] * 4), [method(), LwF(), Trip()], resume=True, **options)

    with pytest.raises(RuntimeError, match="tripped"):
        job((2, None))
    assert same_state(job().learner.state_dict(), job(output_dir="other").learner.state_dict())


class TwoViews(Strategy):
    def setup(self, model, spec):
        self.projection = nn.Linear(model.n_features, 8)

    def forward(self, model, step):
        output = model.output(step.x, step.batch.task_id)
        other = model.output(self.spec.augment(step.batch.x, self.rng), step.batch.task_id)
        output.extras["other_view"] = self.projection(other.features)
        return output

    def loss(self, model, step):
        agreement = cosine_similarity(self.projection(step.features), step.output.extras["other_view"])
        return {"disagreement": (1 - agreement).mean()}


def test_a_forward_hook_replaces_the_pass_and_composes(digits):
    spy = Spy(lambda _, step: list(step.output.extras))
    result = quick_run(ClassSplit(digits, [2, 2], augment=True), [Replay(), TwoViews(), spy], train={"steps": 25})
    assert result.strategies["spy"].steps == [["other_view"]] * 50
    curve = [point["disagreement"] for point in result.record["curves"]["train"]]
    assert curve[24] < curve[0] / 2
    check_strategy(TwoViews, settings=["task"])


@pytest.mark.parametrize("setting", ["task", "class"])
def test_separate_passes_equal_one_where_rows_do_not_interact(digits, setting):
    class Apart(Strategy):
        def forward(self, model, step):
            parts = [model.output(step.x[rows], step.batch.task[rows]) for rows in (slice(5), slice(5, None))]
            return Output(torch.cat([part.features for part in parts]), torch.cat([part.logits for part in parts]))

    scenario = ClassSplit(digits, [2, 2], setting=setting)
    options = {"optimizer": lambda weights: torch.optim.SGD(weights, lr=0.1)}
    apart = quick_run(scenario, [DERPP(), Apart()], **options)
    torch.testing.assert_close(weights(apart), weights(quick_run(scenario, DERPP(), **options)))


@pytest.mark.parametrize("head", ["cosine", "growing"])
@pytest.mark.parametrize(
    ("setting", "method"), [("class", Replay), ("class", DERPP), ("task", LwF), ("domain", GPM), ("class", LoRA)]
)
def test_other_heads_learn_and_open_again(digits, head, setting, method):
    scenario = ClassSplit(digits, [2, 2, 2], setting=setting, shuffle_classes=True)
    result = quick_run(scenario, method(), train={"steps": 60, "head": head})
    assert min(np.diagonal(result.record["accuracy_matrix"])) > 0.7
    assert torch.equal(load_run(result.folder).predict(digits.test.x, 1), result.predict(digits.test.x, 1))


def test_a_cosine_head_gives_scaled_cosines(digits):
    model = quick_run(ClassSplit(digits, setting="class"), Naive(), train={"head": "cosine"}).model
    x = digits.test.x[:5]
    expected = 10 * cosine_similarity(model.features(x)[:, None], model.head.layer.weight, dim=2)
    torch.testing.assert_close(model(x), expected)


def test_a_growing_head_leaves_the_outputs_to_come_as_they_were_drawn(digits):
    spy = Spy(at_end=lambda model, _: model.snapshot())
    scenario = ClassSplit(digits, [3, 2, 2], setting="class", class_order=[7, 1, 4, 0, 9, 2, 5, 3, 6, 8])
    options = {"optimizer": lambda weights: torch.optim.AdamW(weights, weight_decay=1), "train": {"head": "growing"}}
    first, second, _ = quick_run(scenario, spy, **options).strategies["spy"].ends
    assert torch.equal(first.head.layers["2"].weight, second.head.layers["2"].weight)
    x = digits.test.x[:3]
    assert (second(x) != MASKED).equal(scenario.build().spec.seen_mask[1].expand(3, -1))
    for layer, outputs in list(second.head.blocks())[:2]:
        assert torch.equal(second(x)[:, outputs], layer(second.features(x)))


def test_a_head_of_ones_own(digits):
    class Prototypes(Head):
        def __init__(self, n_features, spec):
            super().__init__()
            self.centres = nn.Parameter(torch.zeros(spec.n_outputs, n_features))

        def forward(self, features, task=None):
            return -(features[:, None] - self.centres).square().sum(2)

    class Nearest(Strategy):
        settings = ("domain", "class")

        def setup(self, model, spec):
            model.head = Prototypes(model.n_features, spec)

    result = quick_run(ClassSplit(digits, [2, 2], setting="class"), [Nearest(), Replay(), EWC(1)], train={"steps": 250})
    assert result.metrics["final_accuracy"] > 0.85


@dataclass(frozen=True)
class SquaredError(Objective):
    score_name = "mse"

    def loss(self, outputs, targets, reduction="mean"):
        return mse_loss(outputs[:, 0], targets, reduction=reduction) / 2

    def predict(self, outputs, offered):
        return outputs[:, 0]

    def score(self, predictions, targets):
        return float(np.mean((predictions - targets) ** 2))

    def fisher_directions(self, outputs, targets, kind, rng):
        yield torch.tensor([1.0, 0.0]).expand_as(outputs)


def test_the_loop_and_the_methods_take_another_objective(digits):
    """The target is a number: a digit's value. Nothing but the objective is told so."""

    def error_on_the_first_task(strategy):
        sequence = ClassSplit(digits, [2, 2], setting="domain").build()
        train, test = ([replace(t, target=t.label.float()) for t in tasks] for tasks in (sequence.train, sequence.test))
        sequence = replace(sequence, spec=replace(sequence.spec, objective=SquaredError()), train=train, test=test)
        settings = TrainSettings(steps=150)
        torch.manual_seed(0)
        learner = Learner(MLP([32]), Composite(strategy), sequence.spec, settings, seed=0)
        trainer = RunTrainer({"accelerator": "cpu"}, settings)
        loop = TaskLoop(sequence, learner, DEFAULT_OPTIMIZER, settings, trainer, {}, 0, Path())
        loop.run(Listener())
        assert loop.history.matrix[0, 0] < 0.03
        return loop.history.matrix[0, 1]

    forgotten = error_on_the_first_task(Naive())
    assert error_on_the_first_task(Replay()) < forgotten / 4
    assert error_on_the_first_task(EWC(1e3)) < forgotten


def test_the_fisher_is_the_objectives(digits):
    sequence = ClassSplit(digits, [2], setting="domain").build()
    model = Classifier(MLP([]), replace(sequence.spec, objective=SquaredError()))
    fisher = fisher_diagonal(model, sequence.train[0], "exact", None)["head.layer.weight"]
    # Under unit Gaussian noise, a linear model's is the mean square of its inputs.
    torch.testing.assert_close(fisher[0], (sequence.train[0].load().x.flatten(1) / 255).square().mean(0))
    assert not fisher[1].any()


def test_cached_features_follow_a_backbone_that_another_strategy_changes(digits):
    class Shift(Strategy):
        @torch.no_grad()
        def end_task(self, model, task):
            next(model.backbone.parameters()).neg_()

    def pretrained():
        backbone = MLP([32])
        backbone.pretrained = True
        return backbone

    model = quick_run(ClassSplit(digits, [2, 2]), [Frozen(), Shift()], pretrained).model.eval()
    x = digits.test.x[:]
    torch.testing.assert_close(model.features(x), model.features(x, cached=False))
