"""A task's phases, a strategy's own modules, and the learning rate."""

import copy
import os
import signal
from functools import partial
from itertools import islice
from pathlib import Path

import pytest
import torch
from helpers import SGD, SMALL, Spy, batchnorm_net, quick_run, records, same_state, weights
from torch import nn
from torch.nn.functional import mse_loss
from torch.optim import lr_scheduler

from cl_bench import Strategy, load_run
from cl_bench.errors import ConfigError, TerminatedError
from cl_bench.models import MLP, SharedHead
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, Joint, Naive, Phase, Replay
from cl_bench.testing import check_strategy


@pytest.fixture
def tasks(digits):
    return ClassSplit(digits, [2, 2, 2], setting="class", samples_per_task=200)


def rate(model, step):
    return step.optimizer.param_groups[0]["lr"]


def rates(scenario, strategies=(), optimizer=SGD, **train):
    result = quick_run(scenario, [*strategies, Spy(rate)], optimizer=optimizer, train={"batch_size": 50, **train})
    return result.strategies["spy"].steps


def pytorchs(make, steps):
    optimizer = SGD([nn.Parameter(torch.zeros(1))])
    scheduler = make(optimizer)
    found = []
    for _ in range(steps):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return found


def warm_cosine(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3), lr_scheduler.CosineAnnealingLR(optimizer, 12)]
    return lr_scheduler.SequentialLR(optimizer, parts, [4])


@pytest.mark.parametrize(
    ("train", "make"),
    [
        ({"schedule": "cosine"}, partial(lr_scheduler.CosineAnnealingLR, T_max=16)),
        ({"schedule": "milestones", "milestones": [1, 3]}, partial(lr_scheduler.MultiStepLR, milestones=[4, 12])),
        (
            {"schedule": "milestones", "milestones": [2], "gamma": 0.5},
            partial(lr_scheduler.StepLR, step_size=8, gamma=0.5),
        ),
        ({"warmup_steps": 5}, partial(lr_scheduler.LinearLR, start_factor=1 / 5, total_iters=4)),
        ({"schedule": "cosine", "warmup_epochs": 1}, warm_cosine),
    ],
)
def test_each_schedule_is_pytorchs_and_starts_afresh_in_each_task(tasks, train, make):
    assert rates(tasks, epochs=4, **train) == pytest.approx(3 * pytorchs(make, 16))


def test_the_first_task_has_settings_of_its_own(tasks):
    first = {
        "epochs": 3,
        "lr": 0.02,
        "weight_decay": 0.5,
        "batch_size": 100,
        "schedule": "milestones",
        "milestones": [2],
    }
    spy = Spy(lambda model, step: (rate(model, step), step.optimizer.param_groups[0]["weight_decay"], len(step.x)))
    seen = quick_run(tasks, spy, optimizer=SGD, train={"steps": 2, "batch_size": 50, "first": first}).strategies["spy"]
    expected = [(0.02, 0.5, 100)] * 4 + [(0.002, 0.5, 100)] * 2 + [(0.1, 0, 50)] * 4
    assert seen.steps == [pytest.approx(step) for step in expected]
    assert rates(tasks, [Joint()], steps=2, first={"steps": 5, "lr": 0.02}) == [0.02] * 9


def test_the_first_tasks_keys_come_from_the_command_line_and_tell_runs_apart(cli):
    for more in ([], ["train.first.steps=5"], []):
        assert cli(*SMALL, "scenario.tasks=2", "train.steps=2", "resume=true", *more)[0] == 0
    assert sorted([task["steps"] for task in record["tasks"]] for record in records()) == [[2, 2], [5, 2]]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"milestones": [2]}, "no effect without train.schedule=milestones"),
        ({"schedule": "milestones"}, r"needs train\.milestones"),
        ({"first": {"gamma": 0.5}}, r"train\.first\.gamma has no effect"),
        ({"first": {"epoch": 1}}, r"train\.first\.epoch=1"),
        ({"first": {"epochs": 1, "steps": 1}}, r"train\.first\.steps, not both"),
        ({"first": {"momentum": 0.9}}, "Adam has no momentum"),
        ({"warmup_steps": 1, "warmup_epochs": 1}, "not both"),
        ({"head": "growing", "outputs": "all"}, "train.outputs"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(tasks, train, message):
    with pytest.raises(ConfigError, match=message):
        quick_run(tasks, Naive(), train=train)
    assert records() == []


class Refit(Strategy):
    """Fits the head again, alone, on the rows that the first phase gets most wrong."""

    stop_at = None
    transient = ("stop_at", "between")

    def phases(self, model, task, data):
        yield Phase(data)
        self.between = copy.deepcopy(model.state_dict())
        with model.evaluating(), torch.no_grad():
            batch = data.load()
            hardest = self.spec.objective.loss(model(batch.x, task.index), batch.y, "none").topk(60).indices
        yield Phase(
            data[hardest],
            "refit",
            parameters=model.head.parameters(),
            optimizer=partial(torch.optim.SGD, lr=0.01, momentum=0.9),
            scheduler=lambda optimizer, steps: lr_scheduler.CosineAnnealingLR(optimizer, steps),
            epochs=2,
            batch_size=20,
            alone=True,
        )
        yield Phase(data, "polish", steps=3)

    def after_update(self, model, step):
        if Refit.stop_at == (step.task.index, step.phase, step.index):
            os.kill(os.getpid(), signal.SIGTERM)


def test_each_phase_has_its_own_budget_and_only_the_first_offers_samples(tasks):
    spy = Spy(lambda _, step: (step.phase, step.index, step.total, step.first_pass))
    result = quick_run(tasks, [Replay(1000), Refit(), spy], train={"epochs": 1, "batch_size": 100})
    one_task = [("main", 0, 2, True), ("main", 1, 2, True), *[("polish", index, 3, False) for index in range(3)]]
    assert result.strategies["spy"].steps == 3 * one_task
    assert [task["steps"] for task in result.record["tasks"]] == [11] * 3
    assert len(result.strategies["replay"].memory) == 600
    curve = result.record["curves"]["train"]
    assert [point["step"] for point in curve] == list(range(1, 34))
    assert [point.get("phase", 1) for point in curve] == 3 * ([1] * 2 + [2] * 6 + [3] * 3)
    # The phase with an optimiser of its own has left the run's alone.
    assert {int(state["step"]) for state in result.learner.optimizer_state.values()} == {15}


def test_a_phase_freezes_all_that_it_does_not_train_and_thaws_it_again(tasks):
    class HeadOnly(Refit):
        def phases(self, model, task, data):
            yield from islice(super().phases(model, task, data), 2)

    result = quick_run(tasks, HeadOnly(), batchnorm_net, train={"epochs": 1})
    before = result.strategies["headonly"].between
    moved = {name for name, value in result.model.state_dict().items() if not torch.equal(value, before[name])}
    assert moved == {"head.layer.weight", "head.layer.bias"}
    assert all(weight.requires_grad for weight in result.model.parameters())
    assert result.model.backbone[0][1].num_batches_tracked == 6
    assert result.metrics["trainable_parameters"] == result.metrics["parameters"]


@pytest.mark.parametrize("stop_at", [(1, "main", 2), (1, "refit", 2), (1, "refit", 5), (2, "polish", 0)])
@pytest.mark.parametrize("trainer", [{}, {"precision": "bf16-mixed"}])
def test_a_run_resumes_from_within_any_phase(tasks, stop_at, trainer):
    def job(stop_at=None, **options):
        Refit.stop_at = stop_at
        train = {"epochs": 2, "batch_size": 50, "eval_every": 1}
        model = MLP([16], dropout=0.2)
        return quick_run(tasks, [Refit(), EWC()], model, train=train, trainer=trainer, resume=True, **options)

    with pytest.raises(TerminatedError):
        job(stop_at)
    resumed = job()
    unbroken = job(output_dir="other")
    assert same_state(resumed.learner.state_dict(), unbroken.learner.state_dict())
    for section in ("accuracy_matrix", "evaluations", "tasks"):
        assert resumed.record[section] == unbroken.record[section]
    assert resumed.record["curves"]["train"] == unbroken.record["curves"]["train"]
    assert [path.name for path in resumed.folder.glob("checkpoint*")] == ["checkpoint.pt"]


class Projected(Strategy):
    def setup(self, model, spec):
        self.projection = nn.Sequential(nn.Linear(model.n_features, 8), nn.BatchNorm1d(8))
        self.targets = {"centre": nn.Parameter(torch.ones(8))}

    def loss(self, model, step):
        return {"pull": mse_loss(self.projection(step.features), self.targets["centre"].expand(len(step.x), 8))}

    def end_task(self, model, task):
        assert not self.projection.training


def test_a_strategys_own_modules_train_as_in_plain_pytorch(tasks):
    class Kept(Projected):
        transient = ("start",)

        def setup(self, model, spec):
            super().setup(model, spec)
            self.start = [copy.deepcopy(part) for part in (model, self.projection, self.targets["centre"])]

    spy = Spy(lambda _, step: step.batch)
    result = quick_run(tasks, [Kept(), spy], optimizer=torch.optim.Adam, train={"steps": 3, "outputs": "all"})
    model, projection, centre = result.strategies["kept"].start
    optimizer = torch.optim.Adam([*model.parameters(), *projection.parameters(), centre])
    for batch in result.strategies["spy"].steps:
        optimizer.zero_grad()
        features = model.features(batch.x)
        loss = nn.functional.cross_entropy(model.head(features), batch.y)
        (loss + mse_loss(projection(features), centre.expand(len(batch), 8))).backward()
        optimizer.step()
    trained = result.strategies["kept"]
    assert same_state(trained.projection.state_dict(), projection.state_dict())
    assert torch.equal(trained.targets["centre"], centre)
    assert not torch.equal(centre, torch.ones(8))
    assert same_state(load_run(result.folder, strategy=[Kept(), spy]).learner.state_dict(), result.learner.state_dict())


def test_parameter_groups_have_their_own_options_and_other_strategies_modules_still_train(tasks):
    class SlowBackbone(Strategy):
        def phases(self, model, task, data):
            groups = [{"params": model.backbone.parameters(), "lr": 0.001}, {"params": model.head.parameters()}]
            yield Phase(data, parameters=groups)

    spy = Spy(lambda _, step: [(group["lr"], len(group["params"])) for group in step.optimizer.param_groups])
    train = {"steps": 1, "first": {"lr": 0.05}}
    seen = quick_run(tasks, [SlowBackbone(), Projected(), spy], optimizer=SGD, train=train).strategies["spy"].steps
    assert seen[:2] == [[(0.001, 2), (0.05, 2), (0.05, 5)], [(0.001, 2), (0.1, 2), (0.1, 5)]]


def test_teachers_and_modules_with_an_optimiser_of_their_own_are_left_alone(tasks):
    class OwnWays(Strategy):
        def setup(self, model, spec):
            self.old = copy.deepcopy(model.backbone)
            self.critic = nn.Linear(model.n_features, 1)
            self.optimizer = torch.optim.SGD(self.critic.parameters(), lr=0.0)
            self.start = [weight.detach().clone() for weight in (*self.old.parameters(), *self.critic.parameters())]

        def loss(self, model, step):
            return {
                "anchor": mse_loss(step.features, self.old(step.x / 255)),
                "critic": self.critic(step.features).mean(),
            }

    own = quick_run(tasks, OwnWays(), train={"steps": 2}).strategies["ownways"]
    assert all(map(torch.equal, (*own.old.parameters(), *own.critic.parameters()), own.start))


class Anchor(Strategy):
    def __init__(self):
        self.old = None
        self.teachers = []

    def loss(self, model, step):
        if self.old is None:
            return {}
        matched = sum(
            (teacher(step.x, 0).softmax(1) - step.logits.softmax(1)).square().mean() for teacher in self.teachers
        )
        return {"anchor": mse_loss(step.features, self.old(step.x / 255)), "matched": matched}

    def end_task(self, model, task):
        self.old = copy.deepcopy(model.backbone)
        self.teachers.append(model.snapshot())


def test_copies_of_the_model_and_of_its_parts_open_again_each_at_its_own_stage(tasks):
    result = quick_run(tasks, Anchor(), train={"steps": 2})
    opened = load_run(result.folder, strategy=Anchor()).strategies["anchor"]
    assert same_state(opened.old.state_dict(), result.model.backbone.state_dict())
    assert [teacher.stage for teacher in opened.teachers] == [0, 1, 2]


@pytest.mark.parametrize("strategy", [Refit, Projected, Anchor, [Refit(), Projected, Replay(50)]])
def test_they_conform(strategy):
    check_strategy(strategy, settings=["class"])


def test_the_check_takes_a_model_and_heeds_declared_settings():
    class ClassOnly(Strategy):
        settings = ("class",)

        def setup(self, model, spec):
            assert (spec.setting, model.n_features) == ("class", 7)

    check_strategy(ClassOnly, model=nn.Sequential(nn.Flatten(), nn.Linear(784, 7), nn.ReLU()))
    with pytest.raises(AssertionError, match=r"not made for the task setting\. Use scenario\.setting=class"):
        check_strategy(ClassOnly, settings=["task"])


def test_the_check_finds_a_module_that_never_trains_and_state_lost_in_a_later_phase():
    class Forgotten(Projected):
        transient = ("projection",)
        end_task = Strategy.end_task

    class Counting(Strategy):
        transient = ("count",)

        def phases(self, model, task, data):
            yield Phase(data)
            self.count = 0
            yield Phase(data, "second")

        def loss(self, model, step):
            if step.phase == "main":
                return {}
            self.count += 1
            return {"growing": self.count * 1e-2 * step.features.mean()}

    with pytest.raises(AssertionError, match=r"forgotten\.projection gets gradients and is never trained"):
        check_strategy(Forgotten, settings=["class"])
    with pytest.raises(AssertionError, match="stopped within phase 2"):
        check_strategy(Counting, settings=["class"])


def method(**hooks):
    return type("Mine", (Strategy,), hooks)()


def late_module(self, model, task, data):
    self.aux = nn.Linear(3, 3)
    return data


def late_layer(self, model, task, data):
    model.head.extra = nn.Linear(3, 3)
    return data


def one_phase(**options):
    return method(phases=lambda self, model, task, data: iter([Phase(data, **options)]))


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (method(begin_task=late_module), r"mine\.aux is not as setup"),
        (method(setup=lambda self, m, s: setattr(self, "aux", nn.LazyLinear(3))), "lazy layer"),
        (method(setup=lambda self, model, s: setattr(model, "head", nn.Linear(32, 6))), "models.Head"),
        (method(phases=lambda self, model, task, data: Phase(data)), "must yield"),
        (method(phases=lambda self, model, task, data: iter([Phase(data.load())])), "as_samples"),
        (method(forward=lambda self, model, step: model(step.x)), "must return an Output"),
        (one_phase(parameters=[nn.Parameter(torch.ones(1))]), "neither the model's"),
        (one_phase(parameters=[nn.Linear(1, 1)]), r"such as model\.head\.parameters"),
        (one_phase(parameters=nn.Linear(1, 1)), r"such as model\.head\.parameters"),
        (one_phase(parameters=[]), "no weight to train"),
        (one_phase(optimizer=torch.optim.LBFGS), "LBFGS is not supported"),
        (method(begin_task=late_layer), r"head\.extra\.bias is not as setup"),
        (method(forward=lambda self, model, step: model.output(step.x + 0.0)), r"call model\.floats"),
        (one_phase(epochs=0), "epochs=0"),
        (one_phase(scheduler=lambda optimizer, _: lr_scheduler.ReduceLROnPlateau(optimizer)), "needs no metric"),
        ([Refit(), one_phase()], "both divide a task into phases"),
        (method(settings=("clas",)), "declares the setting 'clas'"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_before_any_step(tasks, strategy, message):
    with pytest.raises(ConfigError, match=message):
        quick_run(tasks, strategy)
    assert not list(Path().rglob("checkpoint*"))


def test_a_strategy_that_yields_its_default_phase_changes_nothing(tasks):
    assert torch.equal(weights(quick_run(tasks, one_phase())), weights(quick_run(tasks, Naive())))


def test_a_module_in_evaluation_mode_stays_as_it_is_and_a_helper_named_forward_is_no_hook(tasks):
    class Taught(Strategy):
        def setup(self, model, spec):
            self.teacher = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.BatchNorm1d(32)).eval()
            self.start = copy.deepcopy(self.teacher.state_dict())

        def forward(self, model, x):
            return self.teacher(model.floats(x))

        def loss(self, model, step):
            return {"taught": mse_loss(step.features, self.forward(model, step.x))}

    own = quick_run(tasks, Taught()).strategies["taught"]
    assert same_state(own.teacher.state_dict(), own.start)


def test_a_head_that_is_drawn_anew_for_each_task_knows_the_stage(tasks):
    def new_head(self, model, task, data):
        model.head = SharedHead(nn.Linear(32, self.spec.n_outputs), self.spec, seen_only=True)
        return data

    result = quick_run(tasks, method(begin_task=new_head), train={"steps": 50})
    assert result.record["accuracy_matrix"][2][2] > 0.9
