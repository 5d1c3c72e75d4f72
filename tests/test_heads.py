import math

import pytest
import torch
from helpers import Spy, quick_run
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from cl_bench import Strategy
from cl_bench.models import MASKED
from cl_bench.models.heads import TaskHeads
from cl_bench.scenarios import ClassSplit, Spec
from cl_bench.strategies import Replay

OUTPUTS = st.lists(st.lists(st.integers(0, 5), min_size=1, unique=True).map(tuple), min_size=1, max_size=4)


@given(OUTPUTS)
def test_a_mixed_batch_gets_the_logits_and_gradients_of_each_rows_own_head(task_outputs):
    torch.manual_seed(0)
    head = TaskHeads(3, Spec("task", (3,), tuple(task_outputs), 6, 1, torch.device("cpu")))
    head.stage = len(task_outputs) - 1
    tasks = torch.arange(8) % len(task_outputs)
    features, y = torch.randn(8, 3), torch.tensor([task_outputs[task][-1] for task in tasks])
    expected = torch.full((8, 6), MASKED)
    for row, task in enumerate(tasks.tolist()):
        expected[row, list(task_outputs[task])] = head.layers[task](features[row])
        torch.testing.assert_close(head(features, task)[row], expected[row])
        size = len(task_outputs[task])
        side_by_side = head.by_task(features, len(task_outputs))[row, task]
        torch.testing.assert_close(side_by_side[:size], expected[row, list(task_outputs[task])])
        assert (side_by_side[size:] == MASKED).all()
    torch.testing.assert_close(head(features, tasks), expected)
    narrow = cross_entropy(head.own_logits(features, tasks), head.column_of[tasks, y])
    losses = [cross_entropy(expected, y), cross_entropy(head(features, tasks), y), narrow]
    truth, *others = (torch.autograd.grad(loss, list(head.parameters())) for loss in losses)
    for gradients in others:
        torch.testing.assert_close(gradients, truth)


def test_the_logits_of_a_step_have_a_gradient_whoever_reads_them_first(digits):
    class Peek(Strategy):
        @torch.no_grad()
        def loss(self, model, step):
            assert step.logits.shape[1] == 10
            return {}

    spy = Spy(lambda _, step: step.logits.requires_grad)
    result = quick_run(ClassSplit(digits, [4, 3, 3]), [Peek(), Replay(), spy], train={"steps": 2})
    assert result.strategies["spy"].steps == [True] * 6


def test_a_strategy_may_replace_the_logits_that_the_loss_reads(digits):
    class Flatten(Strategy):
        def loss(self, model, step):
            step.logits = 0 * step.logits
            return {}

    curve = quick_run(ClassSplit(digits, 2), Flatten(), train={"steps": 2}).record["curves"]["train"]
    assert [point["loss"] for point in curve] == pytest.approx([math.log(10)] * 4)
