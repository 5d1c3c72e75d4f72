"""Lightning's features, as its docs describe them."""

import copy
import logging
import math
from functools import partial
from pathlib import Path
from typing import ClassVar

import pandas as pd
import pytest
import torch
from helpers import (
    SGD,
    SMALL,
    Spy,
    batchnorm_net,
    numbered,
    quick_run,
    read_offline_run,
    records,
    row_numbers,
    same_state,
    weights,
)
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.profilers import SimpleProfiler
from test_resume import Trip
from torch.nn.functional import cross_entropy

from cl_bench import load_run
from cl_bench.errors import ConfigError, DivergedError, TerminatedError
from cl_bench.lightning import ContinualModule, build
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import AGEM, DERPP, ERACE, EWC, SI, ICaRL, Joint, LoRA, LwF, Naive, PackNet, Replay
from cl_bench.training.batches import BatchOrder

SILENT = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def three_tasks(digits):
    return ClassSplit(digits, [2, 2, 2], setting="class")


def steps_of(result):
    return [task["steps"] for task in result.record["tasks"]]


def csv_rows(column):
    [path] = Path().rglob("metrics.csv")
    return pd.read_csv(path).dropna(subset=column)


@pytest.mark.parametrize("strategy", [[DERPP(), SI()], [AGEM(), EWC()], [LoRA(), LwF()], ICaRL(), PackNet()])
@pytest.mark.parametrize("optimizer", [partial(torch.optim.Adam, fused=True), partial(SGD, lr=0.02, momentum=0.9)])
def test_blocks_give_the_bits_of_lightnings_own_steps(digits, strategy, optimizer):
    def trained(**trainer):
        scenario = ClassSplit(digits, [2, 2], setting="class", augment=True, samples_per_task=129)
        train = {"steps": 9, "batch_size": 32, "schedule": "cosine", "warmup_steps": 2}
        options = {"optimizer": optimizer, "train": train, "trainer": {"gradient_clip_val": 1.0, **trainer}}
        return quick_run(scenario, strategy, batchnorm_net, **options)

    in_blocks = trained()
    one_by_one = trained(callbacks=[Callback()])
    assert same_state(in_blocks.learner.state_dict(), one_by_one.learner.state_dict())
    assert in_blocks.record["curves"]["train"] == one_by_one.record["curves"]["train"]


@pytest.mark.parametrize(
    ("trainer", "calls"),
    [({}, 0), ({"logger": True}, 6), ({"precision": "bf16-mixed"}, 6), ({"detect_anomaly": True}, 6)],
)
def test_blocks_are_only_for_runs_that_nothing_watches(three_tasks, monkeypatch, trainer, calls):
    seen = []
    step = ContinualModule.training_step
    monkeypatch.setattr(ContinualModule, "training_step", lambda *args: seen.append(1) or step(*args))
    quick_run(three_tasks, Naive(), train={"steps": 2}, trainer=trainer)
    assert len(seen) == calls


def test_a_csv_logger_gets_every_step_on_one_axis_with_the_rate_and_each_stages_results(three_tasks):
    trainer = {"logger": CSVLogger("logs"), "log_every_n_steps": 1, "callbacks": [LearningRateMonitor()]}
    train = {"steps": 10, "schedule": "cosine", "validation": 0.1}
    result = quick_run(three_tasks, LwF(), optimizer=SGD, train=train, trainer=trainer)
    losses = csv_rows("train_loss")
    assert losses.step.tolist() == list(range(30))
    assert losses.task.tolist() == [1] * 10 + [2] * 10 + [3] * 10
    assert losses.train_loss.tolist() == pytest.approx([point["loss"] for point in result.record["curves"]["train"]])
    assert len(csv_rows("train_distillation")) == 20
    cosine = [0.05 * (1 + math.cos(math.pi * step / 10)) for step in range(10)]
    assert csv_rows("lr-SGD")["lr-SGD"].tolist() == pytest.approx(3 * cosine)
    assert csv_rows("val_loss").step.tolist() == [5, 9, 15, 19, 25, 29]
    assert csv_rows("task_accuracy/task_1")["task_accuracy/task_1"].tolist() == result.record["accuracy_matrix"][0]
    assert "LwF" in next(Path("logs").rglob("hparams.yaml")).read_text()


def test_tensorboard_reads_one_curve_over_all_tasks(three_tasks):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logger = TensorBoardLogger("logs")
    result = quick_run(three_tasks, Naive(), train={"steps": 4}, trainer={"logger": logger, "log_every_n_steps": 2})
    read = events.EventAccumulator(logger.log_dir).Reload()
    assert [point.step for point in read.Scalars("train_loss")] == [1, 3, 5, 7, 9, 11]
    assert read.Scalars("stage/final_accuracy")[-1].value == pytest.approx(result.metrics["final_accuracy"])


def test_a_wandb_loggers_run_is_the_only_one_and_ends_with_the_job(cli, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for seed in (0, 1):
        logger = f"+trainer.logger={{_target_:pytorch_lightning.loggers.WandbLogger,save_dir:job{seed}}}"
        Path(f"job{seed}").mkdir()
        status, _, error = cli(*SMALL, "train.steps=2", "+trainer.log_every_n_steps=1", logger, f"seed={seed}")
        assert status == 0, error
    assert len(list(Path().rglob("offline-run-*"))) == 2
    logged = read_offline_run("job1")
    assert [row["trainer/global_step"] for row in logged["history"] if "train_loss" in row] == list(range(10))
    assert logged["summary"]["average_accuracy"] == records()[1]["metrics"]["average_accuracy"]


def test_loggers_and_callbacks_come_from_the_command_line(cli):
    status, _, error = cli(
        *SMALL,
        "train.epochs=6",
        "train.validation=0.1",
        "+trainer.logger={_target_:pytorch_lightning.loggers.CSVLogger,save_dir:logs}",
        "trainer.callbacks=[{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_loss,min_delta:9,patience:1}]",
    )
    assert (status, error) == (0, "")
    assert [task["steps"] for task in records()[0]["tasks"]] == [12] * 5
    assert len(csv_rows("val_accuracy")) == 10


class Watch(Callback):
    seen: ClassVar = []

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.seen.append((module.model.snapshot(), {k: float(v) for k, v in trainer.callback_metrics.items()}))


@pytest.mark.parametrize(("strategy", "tasks"), [(Replay(), [2]), (ICaRL(), [2]), (Joint(), [0, 1, 2])])
def test_validation_scores_the_held_out_rows_and_leaves_no_trace(three_tasks, strategy, tasks):
    Watch.seen.clear()
    options = {"model": batchnorm_net, "train": {"epochs": 2, "validation": 0.2, "eval_batch_size": 50}}
    watched = quick_run(three_tasks, strategy, trainer={"callbacks": [Watch()]}, **options)
    unwatched = quick_run(three_tasks, strategy, **options)
    assert same_state(watched.learner.state_dict(), unwatched.learner.state_dict())
    assert [task["train_samples"] for task in watched.record["tasks"]] == [640] * 3
    assert watched.record["evaluated_on"] == "test"
    model, logged = Watch.seen[-1]
    held_out = [three_tasks.build(validation=0.2).validation[task].load() for task in tasks]
    logits = torch.cat([model(batch.x) for batch in held_out])
    y = torch.cat([batch.y for batch in held_out])
    assert logged["val_loss"] == pytest.approx(cross_entropy(logits, y).item(), rel=1e-4)
    assert logged["val_accuracy"] == pytest.approx((logits.argmax(1) == y).float().mean().item())


def test_validation_within_an_epoch_copes_with_tasks_of_any_size():
    Watch.seen.clear()
    scenario = ClassSplit(numbered([50, 50, 10, 10, 50, 50]), 3)
    trainer = {"callbacks": [Watch()], "val_check_interval": 4}
    quick_run(scenario, Naive(), train={"epochs": 1, "batch_size": 10, "validation": 0.2}, trainer=trainer)
    assert len(Watch.seen) == 2 + 1 + 2


def test_early_stopping_ends_each_task_on_its_own(three_tasks):
    stopper = EarlyStopping("val_loss", min_delta=100, patience=2)
    result = quick_run(three_tasks, EWC(), train={"epochs": 9, "validation": 0.2}, trainer={"callbacks": [stopper]})
    assert steps_of(result) == [15] * 3
    assert [used.stopped_epoch for [used] in result.callbacks] == [2] * 3
    assert (stopper.stopped_epoch, result.metrics["trainable_parameters"]) == (0, result.metrics["parameters"])


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"callbacks": [EarlyStopping("val_loss")]}, r"Set train\.validation"),
        ({"callbacks": [EarlyStopping("loss")]}, "use any of the following: `train_loss"),
        ({"callbacks": [LearningRateMonitor()]}, "no logger"),
        ({"strategy": "fsdp"}, "several devices use ddp"),
        ({"accumulate_grad_batches": 0}, "whole number above 0"),
        ({"fast_dev_run": "yes"}, "fast_dev_run"),
    ],
)
def test_what_cannot_work_is_named(three_tasks, trainer, message):
    with pytest.raises(ConfigError, match=message):
        quick_run(three_tasks, Naive(), trainer=trainer)


def test_model_checkpoint_keeps_each_tasks_best_and_the_runs_last(three_tasks, digits):
    keeper = ModelCheckpoint("kept", monitor="val_loss", save_last=True)
    result = quick_run(three_tasks, LoRA(), train={"epochs": 2, "validation": 0.2}, trainer={"callbacks": [keeper]})
    best = [Path(used.best_model_path) for [used] in result.callbacks]
    assert [path.name for path in best] == [f"epoch=1-step={step}.ckpt" for step in (10, 20, 30)]
    assert {*Path("kept").resolve().iterdir()} == {*best, Path("kept/last.ckpt").resolve()}
    assert torch.load("kept/last.ckpt")["global_step"] == 30
    second = ContinualModule.load_from_checkpoint(best[1], learner=load_run(result.folder).learner).eval()
    rows = (digits.test.y == 2) | (digits.test.y == 3)
    accuracy = (second(digits.test.x[rows]).argmax(1).numpy() == digits.test.y[rows]).mean()
    assert accuracy == result.record["accuracy_matrix"][1][1]


@pytest.mark.parametrize("strategy", [Naive(), EWC(100), SI(1), LwF(), PackNet()])
def test_accumulated_batches_equal_one_large_batch(three_tasks, strategy):
    def trained(batch_size, **trainer):
        train = {"epochs": 2, "batch_size": batch_size, "schedule": "cosine"}
        return quick_run(three_tasks, strategy, optimizer=SGD, train=train, trainer=trainer)

    large = trained(90)
    accumulated = trained(30, accumulate_grad_batches=3)
    assert steps_of(accumulated) == steps_of(large) == [18] * 3
    torch.testing.assert_close(weights(accumulated), weights(large), atol=1e-5, rtol=1e-4)
    losses = [[point["loss"] for point in one.record["curves"]["train"]] for one in (accumulated, large)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("strategy", [Replay(500, sampling="loss"), DERPP(500), ERACE(500)])
def test_under_accumulation_a_memory_is_offered_every_row_once(strategy):
    spy = Spy(lambda model, step: (step, model.head(step.features).shape))
    options = {"train": {"epochs": 1, "batch_size": 7}, "trainer": {"accumulate_grad_batches": 3}}
    result = quick_run(ClassSplit(numbered([25] * 4), 2, setting="class"), [strategy, spy], **options)
    assert sorted(row_numbers(result.strategies[strategy.name].memory.contents().x)) == list(range(100))
    for step, shape in result.strategies["spy"].steps:
        assert torch.equal(step.batch.x[: len(step.fresh)], step.fresh.x)
        assert torch.equal(step.x, step.batch.x)
        assert step.logits.shape == shape


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 4), st.booleans(), st.integers(1, 30), st.data())
def test_the_batches_from_any_step_on_are_those_of_an_unbroken_fit(rows, size, accumulate, merges, total, data):
    samples = ClassSplit(numbered([rows, 1]), 1).build().train[0]
    order = BatchOrder(samples, size, accumulate, (0, "batches", 0), merges)
    steps = [[row_numbers(batch.x) for batch in order.remaining(step, step + 1)] for step in range(total)]
    start = data.draw(st.integers(0, total))
    rest = [row_numbers(batch.x) for batch in order.remaining(start, total)]
    assert rest == [batch for step in steps[start:] for batch in step]
    assert [sum(map(len, step)) for step in steps] == [order.rows_in_step(step) for step in range(total)]
    epoch = [row for batch in order.epoch(0, order.steps_per_epoch) for row in row_numbers(batch.x)]
    assert sorted(epoch) == list(range(rows + 1))
    assert not merges or size == 1 or min(len(batch) for step in steps for batch in step) > 1


@pytest.mark.parametrize("trainer", [{"accumulate_grad_batches": 2}, {"precision": "bf16-mixed"}])
def test_steps_taken_by_lightning_resume_within_an_epoch(three_tasks, trainer):
    def job(trip=None, **options):
        Trip.at = trip
        train = {"epochs": 3, "batch_size": 50, "schedule": "cosine", "validation": 0.1}
        watched = {"logger": CSVLogger("logs"), "log_every_n_steps": 1, **trainer}
        model = MLP([32], dropout=0.2)
        return quick_run(three_tasks, [Replay(), Trip()], model, train=train, trainer=watched, resume=True, **options)

    with pytest.raises(TerminatedError):
        job((1, 18))
    resumed = job()
    steps = pd.concat(map(pd.read_csv, sorted(Path("logs").rglob("metrics.csv")))).dropna(subset="train_loss").step
    assert steps.tolist() == list(range(sum(steps_of(resumed))))
    assert same_state(resumed.learner.state_dict(), job(output_dir="other").learner.state_dict())


@pytest.mark.parametrize(("batches", "steps"), [(True, 1), (3, 3)])
def test_fast_dev_run_takes_a_few_batches_of_every_task(three_tasks, batches, steps):
    trainer = {"fast_dev_run": batches, "logger": CSVLogger("logs"), "callbacks": [ModelCheckpoint("kept")]}
    result = quick_run(three_tasks, EWC(), train={"epochs": 100, "batch_size": 16}, trainer=trainer)
    sizes = [(task["steps"], task["train_samples"], task["test_samples"]) for task in result.record["tasks"]]
    assert sizes == [(steps, 16 * steps, 16 * steps)] * 3
    assert [path.name for path in Path().iterdir()] == ["outputs"]


def test_a_profiler_times_every_step_and_prints_its_report(three_tasks, caplog):
    profiler = SimpleProfiler()
    logging.getLogger("pytorch_lightning").addHandler(caplog.handler)
    try:
        quick_run(three_tasks, Naive(), train={"steps": 4}, trainer={"profiler": profiler})
    finally:
        logging.getLogger("pytorch_lightning").removeHandler(caplog.handler)
    assert len(profiler.recorded_durations["run_training_batch"]) == 12
    assert "FIT Profiler Report" in caplog.text
    assert "GPU available" not in caplog.text


def test_callbacks_run_under_a_gradient_scaler_and_strategies_see_true_gradients(three_tasks):
    class Steps(Callback):
        seen: ClassVar = []

        def on_train_batch_end(self, trainer, *_):
            self.seen.append(trainer.global_step)

    def norms(**trainer):
        spy = Spy(lambda model, _: model.head.layer.weight.grad.norm().item())
        trainer = {"gradient_clip_val": 100.0, **trainer}
        return quick_run(three_tasks, spy, train={"steps": 2}, trainer=trainer).strategies["spy"].steps

    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024.0))
    assert norms(plugins=[scaled], callbacks=[Steps()]) == pytest.approx(norms(), rel=0.02)
    assert Steps.seen == [1, 2, 3, 4, 5, 6]


def test_mixed_precision_is_right_with_autocasts_weight_cache_on(three_tasks):
    class Caching(MixedPrecision):
        def autocast_context_manager(self):
            return torch.autocast("cpu", dtype=torch.bfloat16, cache_enabled=True)

    def final(plugin):
        trainer = {"plugins": [plugin("bf16-mixed", "cpu")]}
        return weights(quick_run(three_tasks, Replay(), train={"steps": 8}, trainer=trainer))

    assert torch.equal(final(Caching), final(MixedPrecision))


def test_a_divergence_is_an_error_even_where_early_stopping_would_hide_it(three_tasks):
    with pytest.raises(DivergedError, match="in task 1"):
        quick_run(
            three_tasks,
            Naive(),
            optimizer=partial(SGD, lr=1e30),
            train={"epochs": 3},
            trainer={"callbacks": [EarlyStopping("train_loss")]},
        )


def test_a_loop_of_ones_own_gives_the_runs_weights_and_matrix(three_tasks):
    arguments = three_tasks, [Replay(), EWC()], lambda: MLP([32], dropout=0.1)
    options = {"train": {"steps": 9, "schedule": "cosine"}, "seed": 3}
    result = quick_run(*arguments, **copy.deepcopy(options))
    module, data = build(*arguments, **options)
    for task in range(data.n_tasks):
        for fit in module.learn(data, task):
            trainer = Trainer(max_epochs=fit.epochs, accelerator="cpu", **SILENT)
            trainer.fit(module, data)
    assert torch.equal(weights(module), weights(result))
    assert trainer.global_step == 27
    tested = trainer.test(module, data, verbose=False)
    accuracies = [row[f"test_accuracy/task_{task}"] for task, row in enumerate(tested, 1)]
    assert accuracies == pytest.approx([row[-1] for row in result.record["accuracy_matrix"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_epochs": 50}, "max_epochs=fit.epochs"), ({"accumulate_grad_batches": 2}, "accumulate_grad_batches=2")],
)
def test_a_trainer_that_would_train_otherwise_than_planned_is_refused(three_tasks, options, message):
    module, data = build(three_tasks, Naive(), MLP([8]), train={"epochs": 1})
    with pytest.raises(ConfigError, match=r"module\.learn"):
        Trainer(max_epochs=1, accelerator="cpu", **SILENT).fit(module, data)
    phases = module.learn(data, 0)
    next(phases)
    with pytest.raises(ConfigError, match=message):
        Trainer(**{"max_epochs": 1, "accelerator": "cpu", **SILENT, **options}).fit(module, data)


def test_a_loop_of_ones_own_cannot_skip_a_fit_or_a_task_unnoticed(three_tasks):
    module, data = build(three_tasks, Naive(), MLP([8]))
    with pytest.raises(ConfigError, match="next task is 0, not 1"):
        list(module.learn(data, 1))
    with pytest.raises(ConfigError, match="was not fitted"):
        list(module.learn(data, 0))
