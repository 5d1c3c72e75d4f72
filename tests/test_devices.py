"""Runs on a pretend CUDA and a pretend MPS device give what the CPU gives."""

from collections import Counter
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Spy, records
from PIL import Image
from pretend_device import pretend
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch import nn

import check_gpu
from check_gpu import catalog, small_convnet, small_dataset, small_job, strategy_named, with_stops
from cl_bench import Strategy, diagnostics, lightning, load_run, run
from cl_bench.data import blobs
from cl_bench.errors import TerminatedError
from cl_bench.models import CNN, MLP, ResNet18
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Phase

ROWS = 360
CPU = {"accelerator": "cpu"}
small_run = partial(check_gpu.small_run, folder=Path(), rows=ROWS, steps=4, threads=1)
on_each_device = pytest.mark.parametrize("kind", ["cuda", "mps"])


def named(*names):
    return [strategy_named(name) for name in names]


def assert_same(result, expected):
    assert result.record["accuracy_matrix"] == expected.record["accuracy_matrix"]
    weights = {name: weight.cpu() for name, weight in result.model.state_dict().items()}
    torch.testing.assert_close(weights, dict(expected.model.state_dict()), rtol=1e-4, atol=1e-5)


def assert_as_on_cpu(kind, strategies, trainer=None, expected=None, interrupted=True, **options):
    """Returns the run on the device, which `accelerator=auto` has picked, and that on the CPU."""
    trainer = trainer or {}
    expected = expected or small_run(strategies, trainer=trainer | CPU, **options)
    with pretend(kind):
        result = small_run(strategies, trainer=trainer, interrupted=interrupted, **options)
        assert {weight.device.type for weight in result.model.parameters()} == {kind}
        assert_same(result, expected)
    return result, expected


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return cache(lambda name: small_run(named(name), trainer=CPU, folder=tmp_path_factory.mktemp(name)))


def scores(result, device="cpu"):
    task = 1 if result.record["setting"] == "task" else None
    x = torch.as_tensor(check_gpu.made_up_images(24, (12, 12), 6)["x"]).to(device)
    assert result.predict(x, task).device.type == device
    return result.decision_function(x, task)


@on_each_device
@pytest.mark.parametrize("name", catalog())
def test_every_strategy_resumes_to_the_cpus_result_and_opens_on_either_device(on_cpu, name, kind):
    result, expected = assert_as_on_cpu(kind, named(name), expected=on_cpu(name))
    stops = {mark.stem.partition("-")[0] for mark in result.folder.parent.glob("*.stop")}
    assert stops == ({"between"} if "closed_form" in strategy_named(name).roles else {"between", "within"})
    assert len(list(result.folder.parent.glob("*/results.json"))) == 1

    def opened(run, device):
        return load_run(run.folder, small_convnet, with_stops(named(name)), device)

    right = pytest.approx(scores(expected), rel=1e-3, abs=1e-3)
    assert scores(opened(result, "cpu")) == right
    with pretend(kind):
        assert scores(opened(expected, kind), kind) == right


@pytest.mark.parametrize(
    ("kind", "names", "setting"),
    [
        ("cuda", "replay ewc lwf", "task"),
        ("mps", "derpp si", "task"),
        ("cuda", "gem", "task"),
        ("mps", "gpm", "task"),
        ("cuda", "lora lwf", "task"),
        ("mps", "separate", "domain"),
        ("mps", "ridge group_reweight", "domain"),
    ],
)
def test_the_other_settings(kind, names, setting):
    assert_as_on_cpu(kind, named(*names.split()), setting=setting)


@on_each_device
@pytest.mark.parametrize(("head", "model"), [("cosine", partial(CNN, hidden=[8])), ("growing", partial(ResNet18, 2))])
def test_heads_and_built_in_models_with_augmentation(kind, head, model):
    train = {"head": head, "schedule": "cosine"}
    assert_as_on_cpu(kind, named("replay"), model=model, augment=True, train=train, interrupted=False)


COLOURS = "{colour_jitter:{brightness:0.2,contrast:0.2,saturation:0.2,hue:0.1}},{greyscale:0.5}"
RESIZED = "scenario.eval_transform=[{resize:{size:10,interpolation:bicubic}},{centre_crop:8}]"
FOLDER = "dataset=image_folder dataset.path=images dataset.size=12 data_dir=cache"
COMMANDS = {
    "rotated": "scenario=rotated_mnist scenario.angles=[0,30] strategy=cumulative",
    "permuted": "scenario=permuted_mnist scenario.tasks=2 strategy=ewc strategy.ewc.fisher=sampled optimizer=adagrad",
    "blurry": "scenario=blurry scenario.tasks=2 strategy=er_ace train.steps=null train.epochs=1",
    "by loss": "strategy=replay strategy.replay.sampling=loss strategy.replay.weighting=tasks optimizer=adamw",
    "herding": "strategy=replay strategy.replay.memory=herding scenario.normalize=[0.4,0.2]",
    "orthogonal": "strategy=lora strategy.lora.orthogonal=true",
    "random features": "strategy=slda model=random_conv model.filters=4 model.pool=4",
    "transforms": f"strategy=derpp scenario.train_transform=[{{resized_crop:8}},flip,{COLOURS}] {RESIZED}",
    "torchvision": "strategy=replay scenario.train_transform=[{_target_:torchvision.transforms.v2.RandAugment}]",
    "whole pictures": f"{FOLDER} dataset.fit=whole scenario.train_transform=[{{resized_crop:8}}] {RESIZED}",
}


@on_each_device
@pytest.mark.parametrize("name", COMMANDS)
def test_scenarios_inputs_and_options_from_the_command_line(cli, name, kind):
    arrays = check_gpu.made_up_images(80, (12, 12, 3), 4)
    np.savez("arrays", **arrays)
    for row, (image, label) in enumerate(zip(*arrays.values(), strict=True)):
        Path("images", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{label}/{row}.png")
    usual = "scenario=split scenario.tasks=2 dataset=npz dataset.path=arrays.npz train.steps=3 train.batch_size=8"
    values = dict(word.split("=", 1) for word in f"{usual} figures=false {COMMANDS[name]}".split())
    for machine in ("cpu", kind):
        with pretend(machine):
            status, _, error = cli(*map("=".join, values.items()), f"output_dir={machine}")
        assert status == 0, error
    [expected], [record] = records("cpu"), records(kind)
    assert record["environment"]["device"] != expected["environment"]["device"]
    assert record["accuracy_matrix"] == expected["accuracy_matrix"]
    assert numbers_in(record["curves"]["train"]) == pytest.approx(numbers_in(expected["curves"]["train"]), rel=1e-3)


@on_each_device
def test_accumulation_and_clipping_under_momentum(kind):
    trainer = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5}
    assert_as_on_cpu(kind, named("derpp", "si"), trainer, optimizer=partial(torch.optim.SGD, lr=0.01, momentum=0.9))


@on_each_device
def test_validation_callbacks_and_a_logger(kind):
    callbacks = [EarlyStopping("val_loss"), ModelCheckpoint(monitor="val_accuracy"), LearningRateMonitor()]
    trainer = {"callbacks": callbacks, "logger": CSVLogger("logs"), "log_every_n_steps": 1}
    runs = assert_as_on_cpu(kind, named("replay"), trainer, train={"validation": 0.2}, steps=10)
    best_losses = [float(result.callbacks[max(result.callbacks)][0].best_score) for result in runs]
    assert best_losses[0] == pytest.approx(best_losses[1])
    assert best_losses[0] < 10


@on_each_device
def test_a_loop_and_trainers_of_ones_own(kind):
    def accuracies(accelerator):
        scenario = ClassSplit(small_dataset(ROWS), 3, setting="class")
        module, data = lightning.build(scenario, named("icarl"), small_convnet, train={"steps": 4}, device=accelerator)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        found = []
        for task in range(data.n_tasks):
            for fit in module.learn(data, task):
                Trainer(accelerator=accelerator, max_epochs=fit.epochs, **quiet).fit(module, data)
            found += Trainer(accelerator=accelerator, **quiet).test(module, data, verbose=False)
        return found

    expected = accuracies("cpu")
    with pretend(kind):
        assert accuracies(kind) == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize(("precision", "dtype"), [("16-mixed", torch.float16), ("bf16-mixed", torch.bfloat16)])
@pytest.mark.parametrize("names", ["derpp si", "lora", "icarl", "gem"])
def test_mixed_precision_resumes_to_the_same_result(names, precision, dtype):
    spy = Spy(lambda _, step: (step.logits.dtype, step.logits.device.type))
    start = partial(small_run, [*named(*names.split()), spy], trainer={"precision": precision})
    with pretend("cuda"):
        unbroken = start()
        resumed = start(interrupted=True)
        assert resumed.record["accuracy_matrix"] == unbroken.record["accuracy_matrix"]
        torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)
    assert set(unbroken.strategies["spy"].steps) == {(dtype, "cuda")}
    saved = torch.load(resumed.folder / "checkpoint.pt", map_location="cpu")
    assert ("scaler" in saved) == (precision == "16-mixed")


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, int | float) else []


@on_each_device
def test_the_diagnostics(kind):
    metrics = [getattr(diagnostics, name)() for name in diagnostics.__all__]
    scenario = ClassSplit(blobs(4, 40), 2, setting="class")
    start = partial(run, scenario, named("replay"), partial(MLP, [8]), train={"steps": 4}, metrics=metrics)
    expected = start(trainer=CPU, figures=False, quiet=True).record
    with pretend(kind):
        record = start(figures=False, quiet=True).record
    for metric in metrics:
        assert numbers_in(record[metric.name])
        assert numbers_in(record[metric.name]) == pytest.approx(numbers_in(expected[metric.name]), rel=1e-4)


class TwoStage(Strategy):
    """Trains a projection with the model and then a scale alone, and reads the model between the two."""

    def setup(self, model, spec):
        self.projection = nn.Sequential(nn.Linear(model.n_features, 4), nn.BatchNorm1d(4))
        self.scale = nn.Parameter(torch.ones(spec.n_outputs))
        self.teacher = None

    def phases(self, model, task, data):
        yield Phase(data)
        with model.evaluating(), torch.no_grad():
            self.centre = self.projection(model.features(data.load().x)).mean(0)
        yield Phase(data, "scale", parameters=[self.scale], optimizer=partial(torch.optim.Adam, lr=0.1), steps=4)

    def loss(self, model, step):
        if step.phase == "scale":
            return {"task": nn.functional.cross_entropy(step.logits * self.scale, step.batch.y, reduction="none")}
        terms = {"spread": self.projection(step.output.features).sin().mean()}
        if self.teacher is not None:
            terms["drift"] = (self.projection(self.teacher.features(step.x)) - self.centre).square().mean()
        return terms

    def end_task(self, model, task):
        self.teacher = model.snapshot()

    def predict(self, model, x, task_id):
        return model(x, task_id) * self.scale


@on_each_device
def test_a_plugin_with_its_own_modules_and_two_phases(kind):
    result, expected = assert_as_on_cpu(kind, [TwoStage()])
    assert len(list(result.folder.parent.glob("within-*.stop"))) == 2
    scales = [run.strategies["twostage"].scale.tolist() for run in (result, expected)]
    assert scales[0] == pytest.approx(scales[1])
    assert scales[0] != [1] * 6


class Tally(Strategy):
    """Keeps some tensors on the CPU and some on the device, and would fail if any changed places."""

    def __init__(self):
        self.counts = torch.zeros(6)
        self.inputs = [torch.zeros(0, 1, 12, 12)]
        self.means = []

    def after_update(self, model, step):
        self.counts += step.batch.y.cpu().bincount(minlength=6)

    def end_task(self, model, task):
        self.inputs = [torch.cat([*self.inputs, task.train[:2].load().x.cpu()])]
        self.means = [sum(self.means, model(task.train[:2].load().x).detach().mean(0))]


@pytest.mark.parametrize(("kind", "other"), [("cuda", "mps"), ("mps", "cuda")])
def test_a_plugins_cpu_tensors_stay_on_the_cpu(kind, other):
    result, expected = assert_as_on_cpu(kind, [Tally()])
    with pretend(other):
        tally = load_run(result.folder, small_convnet, with_stops([Tally()]), other).strategies["tally"]
        assert [tensor.device.type for tensor in (tally.counts, *tally.inputs, *tally.means)] == ["cpu", "cpu", other]
        assert torch.equal(tally.counts, expected.strategies["tally"].counts)


class Watcher(Strategy):
    """Holds on to a buffer and a view of a weight, as a plugin that averages or masks them may."""

    transient = ("mean", "row")

    def begin_task(self, model, task, data):
        self.mean = next(model.buffers())
        self.row = next(model.parameters()).detach()[0]
        return data

    def end_task(self, model, task):
        self.mean.mul_(0.5)
        self.row.mul_(0.5)


@on_each_device
def test_the_models_tensors_are_the_same_ones_after_a_fit(kind):
    assert_as_on_cpu(kind, [Watcher()], interrupted=False)


@pytest.mark.parametrize("name", ["replay", "icarl", "ewc", "cumulative"])
def test_data_too_large_for_the_device_stays_on_the_cpu(name):
    spy = Spy(lambda _, step: step.x.device.type)
    start = partial(small_run, [*named(name), spy], rows=12_000, model=partial(MLP, [4]))
    expected = start(trainer=CPU)
    with pretend("cuda", free_bytes=1_300_000):
        result = start(trainer={})
        assert_same(result, expected)
    assert set(result.strategies["spy"].steps) == {"cuda"}


@pytest.mark.parametrize(
    ("first", "then", "ends_on"),
    [
        ("cuda", "mps", "mps"),
        ("mps", "cuda", "cuda"),
        ("cuda", "cpu", "cpu"),
        ("cpu", "cuda", "cuda"),
        ("cpu", "mps", "cpu"),
    ],
)
def test_a_run_stopped_within_a_task_goes_on_on_another_machine(on_cpu, first, then, ends_on):
    start = small_job(named("separate"), Path(), {}, interrupted=True, rows=ROWS, steps=4, threads=1)
    for _ in ("between", "within"):
        with pretend(first), pytest.raises(TerminatedError):
            start()
    with pretend(then):
        result = start()
        assert next(result.model.parameters()).device.type == ends_on
        assert_same(result, on_cpu("separate"))
    assert len(list(Path().glob("*/results.json"))) == 1


@pytest.mark.parametrize("name", ["naive", "replay", "ewc", "derpp", "er_ace", "lwf", "si", "agem", "lora"])
def test_a_step_does_not_make_the_host_wait(name):
    with pretend("cuda") as gpu:
        spy = Spy(lambda _, step: (step.index, gpu.waits.copy()))
        result = small_run([*named(name), spy], trainer={}, augment=True, train={"eval_every": None})
    steps = result.strategies["spy"].steps
    waits = [after - before for (_, before), (index, after) in pairwise(steps) if index > 0]
    assert waits == [Counter()] * 9
