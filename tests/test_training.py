import random
from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import torch
from helpers import SGD, Spy, batchnorm_net, numbered, quick_run, records, row_numbers, weights
from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.plugins.precision import MixedPrecision
from torch import nn
from torch.nn.functional import cross_entropy

from cl_bench import Strategy
from cl_bench.errors import ConfigError, DivergedError
from cl_bench.models import CNN, MLP, ResNet18
from cl_bench.models.dense import Dense
from cl_bench.scenarios import Blurry, ClassSplit
from cl_bench.strategies import DERPP, EWC, SI, ICaRL, LoRA, Naive, Replay


def steps_of(result):
    return [task["steps"] for task in result.record["tasks"]]


@pytest.mark.parametrize(("budget", "steps"), [({"epochs": 2}, 20), ({"steps": 7}, 7), ({"steps": 25}, 25)])
def test_every_task_gets_its_budget(budget, steps):
    result = quick_run(
        ClassSplit(numbered([50] * 6), 3), Spy(lambda _, step: step.task.index), train={"batch_size": 10, **budget}
    )
    assert steps_of(result) == np.bincount(result.strategies["spy"].steps).tolist() == [steps] * 3


def test_each_epoch_is_a_new_order_of_all_samples_but_a_stream_stays_in_order():
    def order(scenario, epochs):
        result = quick_run(
            scenario, Spy(lambda _, step: row_numbers(step.x)), train={"batch_size": 8, "epochs": epochs}
        )
        return [row for rows in result.strategies["spy"].steps for row in rows]

    rows = order(ClassSplit(numbered([25, 25]), 1), 2)
    assert sorted(rows[:50]) == sorted(rows[50:]) == list(range(50))
    assert rows[:50] != rows[50:]
    stream = Blurry(numbered([25, 25]), tasks=2)
    assert order(stream, 1) == [row for task in stream.build().train for row in row_numbers(task.load().x)]


def test_the_loop_equals_plain_pytorch_bit_for_bit(digits):
    network = nn.Sequential(nn.Flatten(), nn.Linear(784, 20), nn.ReLU(), nn.Linear(20, 10))
    result = quick_run(
        ClassSplit(digits, setting="class"),
        Spy(lambda _, step: step.batch),
        network,
        optimizer=torch.optim.Adam,
        train={"outputs": "all"},
    )
    optimizer = torch.optim.Adam(network.parameters())
    for batch in result.strategies["spy"].steps:
        optimizer.zero_grad()
        cross_entropy(network(batch.x / 255), batch.y).backward()
        optimizer.step()
    assert torch.equal(weights(result), torch.cat([weight.flatten() for weight in network.parameters()]))
    accuracy = (network(digits.test.x / 255).argmax(1).numpy() == digits.test.y).mean()
    assert result.metrics["average_accuracy"] == pytest.approx(accuracy)


def test_every_step_is_in_train_mode_and_nothing_else_touches_batchnorm(digits):
    spy = Spy(lambda model, _: all(module.training for module in model.modules()))
    result = quick_run(ClassSplit(digits), [EWC(), spy], batchnorm_net, train={"eval_every": 2})
    assert all(result.strategies["spy"].steps)
    assert result.model.backbone[0][1].num_batches_tracked == sum(steps_of(result))


def test_one_seed_gives_one_result(digits):
    def final(seed=0, **options):
        scenario = ClassSplit(digits, shuffle_classes=True, augment=True)
        return weights(quick_run(scenario, Replay(), MLP([32], dropout=0.2), seed=seed, **options))

    alone = final()
    assert not torch.equal(alone, final(seed=1))
    assert torch.equal(alone, final(train={"eval_every": 2, "eval_batch_size": 33}))
    assert torch.equal(alone, final(trainer={"callbacks": [Callback()]}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PL_GLOBAL_SEED", "5")
        patch.setenv("PL_SEED_WORKERS", "0")
        seed_everything(5, verbose=False)
        assert torch.equal(alone, final())


def test_a_run_leaves_the_callers_objects_and_random_state_alone(digits):
    model, strategy = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), EWC()
    before = model[1].weight.clone(), torch.get_rng_state(), random.getstate()
    quick_run(ClassSplit(digits), strategy, model)
    assert torch.equal(model[1].weight, before[0])
    assert torch.equal(torch.get_rng_state(), before[1])
    assert (random.getstate(), strategy.importance) == (before[2], {})


def test_strategies_that_share_a_seed_share_class_order_and_initial_weights(digits):
    first, second = (
        quick_run(ClassSplit(digits, shuffle_classes=True), method(), seed=3).record for method in (Naive, LoRA)
    )
    assert first["tasks"] == second["tasks"]
    assert first["untrained_accuracy"] == second["untrained_accuracy"]
    assert first["accuracy_matrix"][0][0] == second["accuracy_matrix"][0][0]


@pytest.mark.parametrize(("keep", "adam_steps"), [(True, 14), (False, 7)])
def test_new_heads_train_and_optimiser_state_carries_on_as_configured(digits, keep, adam_steps):
    spy = Spy(at_end=lambda model, _: [head.weight.clone() for head in model.head.layers])
    result = quick_run(ClassSplit(digits, [2, 2]), spy, train={"keep_optimizer": keep}, optimizer=torch.optim.AdamW)
    first, second = result.strategies["spy"].ends
    assert torch.equal(first[0], second[0])
    assert not torch.equal(first[1], second[1])
    assert result.learner.optimizer_state["backbone.0.layers.0.weight"]["step"] == adam_steps


def test_unseen_outputs_can_stay_out_of_the_loss(digits):
    for outputs, touched in [("all", 10), ("seen", 2)]:
        spy = Spy(lambda model, _: int(model.head.layer.bias.grad.count_nonzero()))
        assert (
            quick_run(ClassSplit(digits, setting="class"), spy, train={"outputs": outputs}).strategies["spy"].steps[0]
            == touched
        )


def test_callbacks_and_schedules_start_afresh_with_each_task(digits):
    class Rates(Callback):
        seen: ClassVar = []

        def on_before_optimizer_step(self, trainer, *_):
            self.seen.append((trainer.global_step + 1, trainer.optimizers[0].param_groups[0]["lr"]))

    impatient = EarlyStopping("train_loss", min_delta=100, patience=2)
    assert steps_of(
        quick_run(ClassSplit(digits, [2, 2]), Naive(), train={"epochs": 9}, trainer={"callbacks": [impatient]})
    ) == [21, 21]
    quick_run(
        ClassSplit(digits, [2, 2]),
        Naive(),
        optimizer=SGD,
        train={"steps": 2, "schedule": "cosine"},
        trainer={"callbacks": [Rates()]},
    )
    assert Rates.seen == [(1, 0.1), (2, 0.05), (3, 0.1), (4, 0.05)]


def test_gradients_are_clipped(digits):
    spy = Spy(lambda model, _: nn.utils.get_total_norm([w.grad for w in model.parameters() if w.grad is not None]))
    assert max(quick_run(ClassSplit(digits), spy, trainer={"gradient_clip_val": 0.01}).strategies["spy"].steps) < 0.0101


@pytest.mark.parametrize("method", [EWC, SI, DERPP, ICaRL, LoRA])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision(digits, method, dtype):
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**18))
    trainer = {"precision": "bf16-mixed"} if dtype == torch.bfloat16 else {"plugins": [scaled]}
    spy = Spy(lambda _, step: (step.logits.dtype, torch.is_autocast_enabled("cpu")))
    scenario = ClassSplit(digits, [2, 2], setting="domain")
    result = quick_run(scenario, [method(), spy], trainer={"accelerator": "cpu", **trainer}, train={"batch_size": 32})
    assert set(result.strategies["spy"].steps) == {(dtype, False)}
    assert result.record["accuracy_matrix"][0][0] > 0.95
    assert weights(result).isfinite().all()


@pytest.mark.parametrize(
    ("model", "parameters"), [(MLP(), 1_393_610), (CNN(), 545_098), (ResNet18(20), 1_094_750), (ResNet18(), 11_173_962)]
)
def test_the_models_have_their_known_sizes_on_cifar(model, parameters):
    from cl_bench.data import from_arrays

    images = from_arrays({"x": np.zeros((50, 32, 32, 3), np.uint8), "y": np.arange(50) % 10})
    assert (
        quick_run(ClassSplit(images, 1), Naive(), model, train={"steps": 1, "batch_size": 2}).metrics["parameters"]
        == parameters
    )


def test_a_nan_loss_fails_the_run_and_names_the_place(digits):
    class Poison(Strategy):
        def loss(self, model, step):
            return {"poison": torch.tensor(float("nan") if (step.task.index, step.index) == (1, 4) else 0)}

    with pytest.raises(DivergedError, match="nan in task 2 at step 5"):
        quick_run(ClassSplit(digits), Poison())
    [record] = records()
    assert (record["status"], len(record["accuracy_matrix"][0])) == ("failed", 1)


def test_weights_that_turn_nan_in_the_last_step_fail_the_run(digits):
    with pytest.raises(DivergedError, match="predictions are NaN"):
        quick_run(ClassSplit(digits, 1), Spy(at_end=lambda model, _: next(model.parameters()).data.fill_(torch.nan)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainer": {"num_nodes": 2}}, "torchrun"),
        ({"trainer": {"max_epochs": 2}}, "train.epochs"),
        ({"trainer": {"precision": "64"}}, "is not one of"),
        ({"trainer": {"accelerator": "abacus"}}, "abacus"),
        ({"train": {"epochs": 1, "steps": 1}}, "not both"),
        ({"train": {"epoch": 1}}, "train.epoch=1"),
        ({"optimizer": partial(torch.optim.SGD, lr=-1)}, "learning rate"),
        ({"model": nn.Linear(3, 3)}, r"inputs, of shape \(1, 28, 28\)"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(digits, options, message):
    with pytest.raises(ConfigError, match=message):
        quick_run(ClassSplit(digits), Naive(), **options)
    assert records() == []


def test_inputs_can_be_normalised(digits):
    spy = Spy(lambda _, step: (step.features - (step.x.flatten(1) / 255 - 0.1) / 0.3).abs().max())
    assert max(quick_run(ClassSplit(digits, normalize=[0.1, 0.3]), spy, MLP([])).strategies["spy"].steps) < 1e-5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_the_onednn_dense_layer_equals_torchs_to_the_second_derivative(monkeypatch, bias):
    monkeypatch.setattr("cl_bench.models.dense._PREFERS_ONEDNN", True)
    layer, x = Dense(300, 200, bias=bias), torch.randn(150, 300, requires_grad=True)
    assert "OneDnn" in layer(x).grad_fn.name()

    def derivatives(forward):
        first = torch.autograd.grad(forward(layer, x).tanh().sum(), [x, *layer.parameters()], create_graph=True)
        return (
            forward(layer, x),
            *first,
            *torch.autograd.grad(sum(part.square().mean() for part in first), [x, layer.weight]),
        )

    torch.testing.assert_close(derivatives(Dense.forward), derivatives(nn.Linear.forward), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("batch_norm", "sizes"), [(True, [10, 11]), (False, [10, 10, 1])])
def test_a_lone_last_row_joins_the_batch_before_under_batch_norm(batch_norm, sizes):
    model = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4) if batch_norm else nn.ReLU())
    spy = Spy(lambda _, step: row_numbers(step.x))
    result = quick_run(ClassSplit(numbered([10, 11]), 1), spy, model, train={"batch_size": 10, "epochs": 2})
    batches = result.strategies["spy"].steps
    assert [len(batch) for batch in batches] == 2 * sizes
    assert sorted(row for batch in batches for row in batch) == sorted(2 * list(range(21)))


def test_xavier_leaves_pretrained_weights_alone(digits):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.ReLU())
    model.pretrained = True
    result = quick_run(ClassSplit(digits, 2), LoRA(), model, train={"steps": 1, "init": "xavier"})
    assert torch.equal(result.model.backbone[0][1].base.weight, model[1].weight)


def test_the_loss_scale_carries_on_from_task_to_task(digits):
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=5))
    trainer = {"accelerator": "cpu", "plugins": [scaled]}
    result = quick_run(ClassSplit(digits), Naive(), trainer=trainer, train={"steps": 3})
    assert torch.load(result.folder / "checkpoint.pt")["scaler"]["scale"] == 4.0 * 2**3


@pytest.mark.parametrize("name", ["end_tasks", "on_task_end", "before_backward", "prepare_batches"])
def test_a_misnamed_hook_is_refused(digits, name):
    with pytest.raises(ConfigError, match=f"Nothing would call Idle.{name}"):
        quick_run(ClassSplit(digits), type("Idle", (Strategy,), {name: lambda *_: None})())


def test_a_helper_may_have_a_name_like_a_hooks(digits):
    class Helped(Strategy):
        def on_each(self, term):
            return term.mean()

        def loss(self, model, step):
            return {name: self.on_each(step.features) for name in ["size"]}

    assert "size" in quick_run(ClassSplit(digits, [2]), Helped()).record["curves"]["train"][0]


@pytest.mark.parametrize("returned", [torch.zeros(()), {"term": 0.5}, None])
def test_a_loss_must_be_a_dict_of_tensors(digits, returned):
    with pytest.raises(ConfigError, match="must return a dict of tensors"):
        quick_run(ClassSplit(digits), type("Loose", (Strategy,), {"loss": lambda *_: returned})())
