"""Runs that test_ddp.py compares on one device and on several. As a program under torchrun, it makes them all."""

import os
import sys
import threading
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from helpers import ROOT
from hydra.utils import get_class
from omegaconf import OmegaConf
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision
from torch import nn
from torch.nn.functional import cross_entropy

from cl_bench import Strategy, diagnostics, run
from cl_bench.data import from_arrays
from cl_bench.errors import UserError
from cl_bench.metrics import Accuracy
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import AGEM, SI, Frozen, LwF, Naive, Phase, Replay, Ridge

BUILT_IN = {path.stem: OmegaConf.load(path)._target_ for path in sorted((ROOT / "conf/strategy").glob("*.yaml"))}


@cache
def squares():
    """Noisy 6 x 6 patterns: 6 classes, 2 groups, and 58 training rows a task."""
    rng = np.random.default_rng(0)
    patterns = rng.random((6, 1, 6, 6))
    arrays = {}
    for split, rows in (("train", 29), ("test", 25)):
        y = np.arange(6).repeat(rows)
        arrays[f"x_{split}"] = (0.7 * patterns[y] + 0.3 * rng.random((len(y), 1, 6, 6))).astype("float32")
        arrays[f"y_{split}"] = y
        arrays[f"group_{split}"] = rng.choice(["a", "b"], len(y))
    return from_arrays(arrays, "squares")


class Counting(nn.Module):
    """Counts the rows of its passes, apart from its state."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(36, 16), nn.Tanh())

    def forward(self, x):
        ROWS["training" if self.training else "evaluation"] += len(x)
        return self.layers(x)


ROWS = {"training": 0, "evaluation": 0}
KEPT = []


class Pretrained(Counting):
    pretrained = True


class Untidy(nn.Module):
    """BatchNorm, dropout, and buffers of several types and layouts that depend on the rows."""

    def __init__(self):
        super().__init__()
        self.conv = nn.utils.spectral_norm(nn.Conv2d(1, 8, 3))
        self.rest = nn.Sequential(nn.BatchNorm2d(8, momentum=0.5), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2))
        self.register_buffer("mean", torch.zeros(1, 8, 4, 4).to(memory_format=torch.channels_last))
        self.register_buffer("transposed", torch.zeros(4, 8, dtype=torch.bfloat16).T)
        self.register_buffer("signs", torch.zeros(8, 4, 4, dtype=torch.bool))
        self.register_buffer("positives", torch.zeros((), dtype=torch.int16), persistent=False)

    def forward(self, x):
        x = self.conv(x)
        if self.training:
            self.mean.copy_(x.detach().mean(0))
            self.transposed.copy_(x.detach()[0, :, 0])
            self.signs.copy_(x[0] > x[1])
            self.positives += int((x[0] > x[1]).sum())
        return self.rest(x)


class Watches(Strategy):
    """Keeps what this process held after each step, before a boundary makes all alike."""

    transient = ("seen",)

    def setup(self, model, spec):
        self.seen = []

    def after_update(self, model, step):
        self.seen.append([tensor.detach().clone() for tensor in (*model.parameters(), *model.buffers())])


class ReadsStatistics(Strategy):
    """Takes a gradient through BatchNorm's running statistics, right after the step has changed them."""

    def before_update(self, model, step):
        with model.evaluating():
            (0.1 * cross_entropy(model(step.x, step.batch.task_id), step.batch.y)).backward()


class TwoViews(Strategy):
    """A module of its own, and a loss that relates every row to every other."""

    def setup(self, model, spec):
        self.projection = nn.Linear(model.n_features, 4)

    def loss(self, model, step):
        other = model.output(step.x.flip(-1), step.batch.task_id).features
        similarity = self.projection(step.features) @ self.projection(other).T
        return {"contrast": cross_entropy(similarity, torch.arange(len(other)))}


class TwoPhases(Strategy):
    def phases(self, model, task, data):
        yield Phase(data)
        yield Phase(data, "head", parameters=model.head.parameters(), steps=3, batch_size=9)


class Cycle(Strategy):
    """Feeds the backbone with what it has made of the backbone's features."""

    def setup(self, model, spec):
        self.decoder = nn.Linear(model.n_features, 36)

    def loss(self, model, step):
        again = model.output(self.decoder(step.features).view_as(step.x), step.batch.task_id)
        return {"cycle": cross_entropy(again.logits, step.batch.y)}


class SecondBackward(Strategy):
    def before_update(self, model, step):
        cross_entropy(model(1 - step.x, step.batch.task_id), step.batch.y).backward()


class GradientOfOutput(Strategy):
    def loss(self, model, step):
        gradients = torch.autograd.grad(step.features.sum(), list(model.backbone.parameters()), create_graph=True)
        return {"norm": 1e-5 * gradients[0].square().sum()}


def first_layer(model):
    return next(layer for layer in model.modules() if isinstance(layer, nn.Linear))


class Hooks(Strategy):
    """Sets a hook of that kind, once training is under way."""

    def __init__(self, kind):
        self.kind = kind

    def after_update(self, model, step):
        layer = first_layer(model)
        getattr(layer.weight if self.kind == "register_hook" else layer, self.kind)(lambda *_: None)


class HooksTeacher(Strategy):
    def end_task(self, model, task):
        teacher = model.snapshot()
        first_layer(teacher).register_forward_hook(lambda *_: None)
        teacher.features(next(iter(task.train.batches(32))).x)


class Keeps(Counting):
    def forward(self, x):
        KEPT[:] = [super().forward(x)]
        return KEPT[0]


class ReadsKept(Strategy):
    def loss(self, model, step):
        return {"activity": 0.01 * KEPT.pop().square().sum()}


class Unseeded(Strategy):
    def prepare_batch(self, batch):
        return batch[torch.from_numpy(np.random.default_rng(os.getpid()).permutation(len(batch)))]


def with_a_lock():
    """It cannot be pickled, and its description differs in each process."""
    lock = threading.Lock()

    def model():
        with lock:
            return MLP([16])

    return {"model": model}


def with_callbacks():
    callbacks = [EarlyStopping("val_loss", min_delta=10, patience=1), ModelCheckpoint(monitor="val_loss")]
    trainer = {"callbacks": callbacks, "logger": CSVLogger("logs"), "log_every_n_steps": 1}
    return {"train": {"validation": 0.2, "epochs": 5}, "trainer": trainer}


def with_scaler():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)  # The first steps overflow.
    return {"strategy": SI(1.0), "trainer": {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)]}}


def with_diagnostics():
    names = set(diagnostics.__all__) - {"DecisionBoundary"}  # That is for inputs in the plane.
    return {"strategy": Replay(20), "metrics": [Accuracy(), *(getattr(diagnostics, name)() for name in sorted(names))]}


def built_in(name, setting):
    return {"strategy": get_class(BUILT_IN[name])(), "setting": setting}


STRATEGIES = {
    f"{name} {setting}": partial(built_in, name, setting) for name in BUILT_IN for setting in ("task", "class")
}
ALIKE = {
    "domains": lambda: {"strategy": LwF(), "setting": "domain"},
    "even batches": lambda: {"train": {"batch_size": 29 * 2}},
    "last batch of three": lambda: {"train": {"batch_size": 11}},
    "batches of one": lambda: {"train": {"batch_size": 1, "eval_batch_size": 3, "epochs": 1}},
    "growing head": lambda: {"setting": "class", "train": {"head": "growing"}},
    "own module": lambda: {"strategy": TwoViews()},
    "two phases": lambda: {"strategy": [TwoPhases(), Replay(20)]},
    "unpicklable": with_a_lock,
    "cycle": lambda: {"strategy": Cycle()},
    "second backward": lambda: {"strategy": SecondBackward()},
    "accumulation": lambda: {"strategy": [Replay(20), AGEM(20)], "trainer": {"accumulate_grad_batches": 3}},
    "clipping": lambda: {"trainer": {"gradient_clip_val": 0.1}},
    "evaluation within": lambda: {"train": {"eval_every": 3}},
    "callbacks": with_callbacks,
    "diagnostics": with_diagnostics,
    "rows": lambda: {"model": Counting, "train": {"batch_size": 20}},
    "rows of a teacher": lambda: {"model": Counting, "strategy": LwF(), "train": {"batch_size": 20}},
    "rows of ridge": lambda: {"model": Pretrained, "strategy": Ridge()},
    "cache": lambda: {"model": Pretrained, "strategy": Frozen()},
}
HALF_PRECISION = {
    "bf16": lambda: {"strategy": Replay(20), "trainer": {"precision": "bf16-mixed"}},
    "scaler": with_scaler,
}
REFUSED = {
    "gradient of output": lambda: {"strategy": GradientOfOutput()},
    **{
        kind: partial(dict, strategy=Hooks(kind), model=Counting)
        for kind in (
            "register_forward_hook",
            "register_forward_pre_hook",
            "register_full_backward_hook",
            "register_hook",
        )
    },
    "hook on a teacher": lambda: {"strategy": HooksTeacher(), "model": Counting},
    "kept activation": lambda: {"strategy": ReadsKept(), "model": Keeps},
    "unseeded": lambda: {"strategy": Unseeded()},
}
OTHERS = {
    "untidy": lambda: {"model": Untidy, "strategy": [ReadsStatistics(), Watches()], "train": {"epochs": 4}},
    "divergence": lambda: {"optimizer": partial(torch.optim.SGD, lr=1e30)},
}
CASES = STRATEGIES | ALIKE | HALF_PRECISION | REFUSED | OTHERS


def outcome(name, devices):
    """What the case's run leaves in this process, or else its error. It works in the current folder."""
    try:
        case = CASES[name]()
        ROWS.update(training=0, evaluation=0)
        result = run(
            ClassSplit(squares(), setting=case.get("setting", "task"), tasks=3),
            case.get("strategy", Naive()),
            case.get("model", partial(MLP, [16])),
            optimizer=case.get("optimizer", partial(torch.optim.SGD, lr=0.05, momentum=0.5)),
            train={"epochs": 2, "batch_size": 19, **case.get("train", {})},  # The last batch has one row.
            trainer={"accelerator": "cpu", "devices": devices, **case.get("trainer", {})},
            metrics=case.get("metrics", [Accuracy()]),
            figures=False,
            quiet=True,
        )
    except UserError as error:
        return {"error": f"{type(error).__name__}: {error}"}
    weights = dict(result.model.state_dict()) | result.learner.own_modules.trainable()
    return {
        "error": None,
        "weights": {name: weight.detach() for name, weight in weights.items()},
        "record": result.record,
        "rows": dict(ROWS),
        "seen": getattr(result.strategies.get("watches"), "seen", None),
    }


if __name__ == "__main__":
    home = Path.cwd()
    for name in sys.argv[1:] or CASES:
        (home / name).mkdir(exist_ok=True)
        os.chdir(home / name)
        torch.save(outcome(name, int(os.environ["WORLD_SIZE"])), f"rank-{os.environ['RANK']}.pt")
