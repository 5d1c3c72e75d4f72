import numpy as np
import pytest
import torch
from helpers import SGD, Spy, numbered, quick_run, row_numbers, weights
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch.nn.functional import binary_cross_entropy, cross_entropy, normalize

from cl_bench.scenarios import ClassSplit, Permuted
from cl_bench.strategies import AGEM, DER, DERPP, ERACE, GEM, Cumulative, GDumb, ICaRL, Joint, Naive, Replay
from cl_bench.strategies.gem import solve_dual
from cl_bench.strategies.parts.projection import dot, gram_matrix


def sizes(digits, strategy, **train):
    spy = Spy(lambda _, step: (len(step.fresh), len(step.batch)))
    return (
        quick_run(ClassSplit(digits, [2, 2]), [strategy, spy], train={"batch_size": 40, **train})
        .strategies["spy"]
        .steps
    )


def test_replayed_samples_come_on_top_of_the_batch(digits):
    assert sizes(digits, Replay(batch_size=7))[:3] == [(40, 40), (40, 47), (40, 47)]
    assert sizes(digits, Replay())[-1] == (40, 80)
    assert sizes(digits, Replay(share=0.2))[-1] == (40, 50)
    assert set(sizes(digits, Replay(fill="task_end"))[:20]) == {(40, 40)}


def test_task_weighting_gives_the_new_task_one_share_in_t(digits):
    spy = Spy(
        lambda _, step: (step.task.index, float(step.batch.weights[: len(step.fresh)].sum() / step.batch.weights.sum()))
    )
    result = quick_run(ClassSplit(digits), [Replay(batch_size=20, fill="quota", weighting="tasks"), spy])
    assert all(share == pytest.approx(1 / (task + 1)) for task, share in result.strategies["spy"].steps)


@pytest.mark.parametrize("fill", ["step", "task_end"])
def test_loss_prioritised_sampling_favours_high_losses(digits, fill):
    replay = quick_run(ClassSplit(digits), Replay(batch_size=20, sampling="loss", fill=fill)).strategies["replay"]
    losses = replay.memory.columns["loss"]
    losses[:] = torch.where(torch.arange(len(losses)) % 2 == 0, 9.0, 1.0)
    drawn = torch.cat([replay._draw_by_loss() for _ in range(100)])
    assert (drawn % 2 == 0).float().mean() == pytest.approx(0.88, abs=0.03)


# The tuned alpha is for SGD at 0.03, and this is SGD at 0.1.
@pytest.mark.parametrize("method", [Replay, DER, lambda: DERPP(alpha=0.5), ERACE, GEM, GDumb, ICaRL])
def test_rehearsal_beats_naive_in_the_class_setting(digits, method):
    scenario, train = ClassSplit(digits, setting="class"), {"batch_size": 16}
    assert quick_run(scenario, Naive(), train=train, optimizer=SGD).metrics["average_accuracy"] < 0.25
    assert quick_run(scenario, method(), train=train, optimizer=SGD).metrics["average_accuracy"] > 0.6


@pytest.mark.parametrize(("scenario", "sizes"), [(ClassSplit, [100] * 3), (Permuted, [50, 50])])
def test_joint_sees_every_sample_once_and_cumulative_all_so_far(scenario, sizes):
    def seen(strategy):
        spy = Spy(lambda _, step: list(zip(step.batch.task.tolist(), row_numbers(step.x), strict=True)))
        steps = quick_run(scenario(numbered(sizes), tasks=3, setting="class"), [strategy, spy]).strategies["spy"].steps
        return [sample for step in steps for sample in step]

    assert len(seen(Joint())) == len(set(seen(Joint()))) == 300
    assert np.bincount([task for task, _ in seen(Cumulative())]).tolist() == [300, 200, 100]


def test_joint_gets_the_step_budget_of_all_tasks(digits):
    tasks = quick_run(ClassSplit(digits), Joint(), train={"steps": 7}).record["tasks"]
    assert [task["steps"] for task in tasks] == [0, 0, 0, 0, 35]


def test_der_without_its_terms_is_naive(digits):
    scenario = ClassSplit(digits, setting="class")
    naive = weights(quick_run(scenario, Naive(), optimizer=SGD))
    torch.testing.assert_close(weights(quick_run(scenario, DERPP(alpha=0, beta=0), optimizer=SGD)), naive)


@pytest.mark.parametrize(("setting", "outputs"), [("task", "all"), ("class", "all"), ("class", "seen")])
def test_derpp_terms_equal_separate_forward_passes(digits, setting, outputs):
    class Checked(DERPP):
        def loss(self, model, step):
            terms = super().loss(model, step)
            if self.memory:
                first, second = (self.memory.read(slots) for slots in self.slots.chunk(2))
                stored = self.memory.columns["logits"][self.slots.chunk(2)[0]]
                if outputs == "seen":
                    for row, task in zip(stored, first.task.tolist(), strict=True):
                        row[2 * task + 2 :] = row[: 2 * task + 2].min()
                errors = model(first.x, first.task) - stored
                offered = errors[self.spec.task_mask[first.task]] if setting == "task" else errors
                offered = offered[:, : 2 * step.task.index + 2] if outputs == "seen" else offered
                torch.testing.assert_close(terms["logit_match"], 0.3 * offered.square().mean())
                torch.testing.assert_close(
                    terms["replayed_labels"], 0.7 * cross_entropy(model(second.x, second.task), second.y)
                )
                self.checked = True
            return terms

    result = quick_run(ClassSplit(digits, setting=setting), Checked(alpha=0.3, beta=0.7), train={"outputs": outputs})
    assert result.strategies["checked"].checked


def test_er_ace_new_samples_never_push_old_classes_down(digits):
    class Checked(ERACE):
        def loss(self, model, step):
            terms = super().loss(model, step)
            [gradient] = torch.autograd.grad(terms["task"].sum(), step.logits, retain_graph=True)
            self.touched = [
                rows.abs().sum(0).nonzero().flatten().tolist() for rows in gradient.tensor_split([len(step.fresh)])
            ]
            return terms

    result = quick_run(ClassSplit(digits, [2, 2], setting="class"), Checked())
    assert result.strategies["checked"].touched == [[2, 3], [0, 1, 2, 3]]


@pytest.mark.parametrize("setting", ["task", "class"])
@pytest.mark.parametrize(("method", "options"), [(AGEM, {}), (GEM, {"margin": 0})])
def test_projected_gradients_meet_their_constraints(digits, setting, method, options):
    class Checked(method):
        transient = ("references",)

        def gradient_on(self, model, batch):
            self.references.append(super().gradient_on(model, batch))
            return self.references[-1]

        def cosines(self):
            proposed = self.proposed()
            return [
                float(dot(proposed, old) / (dot(proposed, proposed) * dot(old, old)).sqrt()) for old in self.references
            ]

        def before_update(self, model, step):
            self.references = []
            super().before_update(model, step)
            self.found = getattr(self, "found", []) + self.cosines()

    cosines = np.array(quick_run(ClassSplit(digits, setting=setting), Checked(**options)).strategies["checked"].found)
    assert cosines.min() > -1e-4
    assert (np.abs(cosines) < 1e-4).any(), "no step needed projecting"


@given(st.integers(0, 10**6))
def test_gems_dual_gives_the_nearest_feasible_gradient(seed):
    rng = np.random.default_rng(seed)
    old, proposed = rng.normal(size=(3, 6)), rng.normal(size=6)
    constraint = {"type": "ineq", "fun": lambda z: old @ z}
    primal = minimize(lambda z: ((z - proposed) ** 2).sum(), np.zeros(6), constraints=constraint, tol=1e-12).x
    assert proposed + solve_dual(old @ old.T, old @ proposed, 0) @ old == pytest.approx(primal, abs=1e-4)
    assert solve_dual(old @ old.T, old @ proposed, 0.5).min() >= 0.5


def test_gdumb_starts_each_stage_afresh_on_the_memory_alone():
    spy = Spy(lambda model, step: (step.task.index, step.index, row_numbers(step.x), model.head.layer.bias.tolist()))
    result = quick_run(ClassSplit(numbered([50] * 4), 2, setting="class"), [GDumb(20, passes=32), spy])
    steps, kept = result.strategies["spy"].steps, result.strategies["gdumb"].memory.contents()
    assert kept.label.bincount().tolist() == [5] * 4
    assert sorted(row for task, _, rows, _ in steps if task == 1 for row in rows) == sorted(row_numbers(kept.x) * 32)
    # One step of a fresh Adam moves each weight by its learning rate at most.
    first, second = (np.array(bias) for _, index, _, bias in steps if index == 0)
    assert np.abs(first - second).max() <= 2.001e-3


def test_icarl_loss_and_prediction_follow_the_paper(digits):
    class Checked(ICaRL):
        def loss(self, model, step):
            terms = super().loss(model, step)
            if step.task.index == 1:
                targets = torch.cat(
                    [self.teacher(step.x)[:, :2].sigmoid(), step.batch.y[:, None] == torch.tensor([2, 3])], 1
                )
                expected = binary_cross_entropy(step.logits[:, :4].sigmoid(), targets, reduction="none").sum(1)
                torch.testing.assert_close(terms["task"], expected)
            return terms

    result = quick_run(ClassSplit(digits, [2, 2, 2], setting="class"), Checked(60))
    kept, x = result.strategies["checked"].memory.contents(), digits.test.x[:600]
    assert kept.label.bincount().tolist() == [10] * 6
    features = normalize(result.model.features(kept.x))
    means = normalize(torch.stack([features[kept.y == label].mean(0) for label in range(6)]))
    assert torch.equal(result.predict(x), torch.cdist(normalize(result.model.features(x)), means).argmin(1))


@pytest.mark.parametrize("method", [GEM, AGEM])
def test_projection_works_where_tasks_share_no_weight(digits, method):
    result = quick_run(ClassSplit(digits, [2, 2, 2]), method(), torch.nn.Flatten(), optimizer=SGD)
    assert result.metrics["average_accuracy"] > 0.9


@given(st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=1, max_size=5))
def test_the_gram_matrix_holds_every_dot_product(reached):
    torch.manual_seed(0)
    parameters = [torch.zeros(2, size) for size in (1, 2, 3, 4)]
    gradients = [{parameters[i]: torch.randn_like(parameters[i]) for i in indices} for indices in reached]
    expected = torch.tensor([[dot(first, second) for second in gradients] for first in gradients])
    torch.testing.assert_close(gram_matrix(gradients), expected)
