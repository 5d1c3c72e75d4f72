"""No task is evaluated whose score is known, and every task whose score may have changed is."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT, batchnorm_net, quick_run
from pytorch_lightning import Callback

from cl_bench import Metric
from cl_bench.metrics import Accuracy
from cl_bench.models import Classifier
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Frozen, LoRA, Naive, PackNet, Progressive, Separate
from cl_bench.training.evaluation import Evaluator

EXPERTS = [LoRA, Frozen, Separate, Progressive, PackNet]
ROWS = 50
"""In each task's test set."""


@pytest.fixture
def evaluated(monkeypatch):
    """For each evaluation, the rows that went through the backbone."""
    counts = []
    rows = []
    compute = Classifier._compute_features
    predict = Evaluator.predict

    def counting_rows(model, x, task=None):
        rows.append(len(x))
        return compute(model, x, task)

    def counting_evaluations(evaluator, tasks):
        rows.clear()
        predictions = predict(evaluator, tasks)
        counts.append(sum(rows))
        return predictions

    monkeypatch.setattr(Classifier, "_compute_features", counting_rows)
    monkeypatch.setattr(Evaluator, "predict", counting_evaluations)
    return counts


class Fresh(Metric):
    """Each task's accuracy from a pass of its own."""

    def measure(self, stage):
        with torch.no_grad():
            scores = [stage.scores(test.load().x, task) for task, test in enumerate(stage.sequence.test)]
        return [np.mean(one.argmax(1).numpy() == y) for one, y in zip(scores, stage.targets, strict=True)]

    def describe(self, history, measurements):
        return {"fresh": np.transpose(measurements)}


@pytest.fixture
def split(digits):
    return partial(ClassSplit, digits, [2] * 4, samples_per_task=100, test_samples_per_task=ROWS)


def job(scenario, strategy, **options):
    options = {"metrics": [Accuracy(), Fresh()], **options}
    return quick_run(scenario, strategy, batchnorm_net, train={"steps": 8, "batch_size": 25}, **options)


def test_tasks_yet_to_come_are_not_evaluated_in_the_class_setting(split, evaluated):
    matrix = job(split(setting="class"), Naive(), metrics=[Accuracy()]).record["accuracy_matrix"]
    assert evaluated == [ROWS, 2 * ROWS, 3 * ROWS, 4 * ROWS]
    assert [[cell is None for cell in row] for row in matrix] == np.tri(4, k=-1, dtype=bool).tolist()


def test_a_metric_that_asks_for_their_predictions_gets_them(split):
    class Ahead(Metric):
        def measure(self, stage):
            expected = stage.scores(stage.sequence.test[3].load().x, 3).argmax(1)
            assert stage.predictions[-1].tolist() == expected.tolist()
            assert [len(one) for one in stage.predictions[1:]] == [ROWS] * 3
            return sum(len(one) for one in stage.predictions)

        def summarise(self, history, measurements):
            return {"rows": sum(measurements)}

    result = job(split(setting="class"), Naive(), metrics=[Ahead()])
    assert result.metrics["rows"] == 4 * 4 * ROWS
    assert result.record["accuracy_matrix"][3][0] is None


@pytest.mark.parametrize("method", EXPERTS)
def test_an_unchanged_expert_is_not_evaluated_again(split, evaluated, method):
    result = job(split(), method())
    # The first task trains a shared base. Experts yet to come read the earlier ones under progressive and packnet.
    tasks = {Separate: [4, 1, 1, 1, 1], Progressive: [4, 4, 3, 2, 1], PackNet: [4, 4, 3, 2, 1]}
    assert evaluated == [ROWS * count for count in tasks.get(method, [4, 4, 1, 1, 1])]
    assert result.record["accuracy_matrix"] == result.record["fresh"]
    for task, test in enumerate(split().build(0, torch.device("cpu"), 25).test):
        right = result.predict_outputs(test.load().x, task) == test.y
        assert result.record["accuracy_matrix"][task][-1] == right.sum().item() / ROWS


class ShiftStatistics(Callback):
    def on_train_end(self, trainer, module):
        for name, buffer in module.model.named_buffers():
            if name.endswith("running_mean"):
                buffer.data += 0.5


@pytest.mark.parametrize("method", EXPERTS)
@pytest.mark.parametrize("changed_by", ["strategy", "callback"])
def test_an_expert_that_something_else_changes_is_evaluated_again(split, evaluated, method, changed_by):
    if changed_by == "strategy":
        sys.path.append(str(ROOT / "examples" / "plugin"))
        from cl_bench_example.plugins import Shrink

        result = job(split(), [method(), Shrink(0.5)])
    else:
        result = job(split(), method(), trainer={"callbacks": [ShiftStatistics()]})
    assert evaluated[2:] == [4 * ROWS] * 3
    assert result.record["accuracy_matrix"] == result.record["fresh"]
