"""`python -m timing.with_avalanche WORKLOAD [NPZ]`: prints the seconds after imports, and the accuracy."""

import inspect
import json
import sys
import time
from typing import Any

import torch
from avalanche import training
from avalanche.benchmarks import RotatedMNIST, SplitCIFAR10, SplitFMNIST, SplitMNIST, nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import PNN, SimpleMLP, SlimResNet18
from avalanche.models.packnet import PackNetModel
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torchvision import datasets

from cl_bench.data import npz
from cl_bench.data.location import data_folder
from cl_bench.models import CNN
from timing.workloads import ANGLES, MEMORY, WORKLOADS, Workload


def cifar_sample(path: str) -> list[Any]:
    """The arrays in torchvision's own CIFAR class, through which Avalanche reads the full set."""
    sample, sets = npz(path), []  # type: ignore[arg-type]
    for split in (sample.train, sample.test):
        images: Any = object.__new__(datasets.CIFAR10)
        images.data, images.targets = split.x[:].permute(0, 2, 3, 1).contiguous().numpy(), split.y.tolist()
        images.transform = images.target_transform = None
        sets.append(images)
    return sets


def make_benchmark(work: Workload, cifar_path: str | None) -> Any:
    options: dict[str, Any] = {"dataset_root": data_folder(None)}
    if not work.normalized:
        options.update(train_transform=None, eval_transform=None)
    if work.scenario == "rotated_mnist":
        return RotatedMNIST(len(ANGLES), rotations_list=ANGLES, **options)
    if work.scenario == "split_mnist":
        by_task = dict.fromkeys(["return_task_id", "class_ids_from_zero_in_each_exp"], work.setting == "task")
        return (SplitMNIST if work.dataset == "mnist" else SplitFMNIST)(5, shuffle=False, **by_task, **options)
    if cifar_path is None:
        return SplitCIFAR10(5, shuffle=False, **options)
    usual = {
        key: inspect.signature(SplitCIFAR10).parameters[key].default for key in ("train_transform", "eval_transform")
    }
    return nc_benchmark(*cifar_sample(cifar_path), 5, task_labels=False, shuffle=False, **usual)


def make_strategy(work: Workload) -> Any:
    width = work.hidden
    model: Any = nn.Sequential(
        nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    )
    if work.model == "slim_resnet18":
        model = SlimResNet18(10)
    elif work.model == "cnn":
        model = nn.Sequential(CNN(), nn.LazyLinear(10))
        model(torch.zeros(1, 1, 28, 28))
    elif work.strategy == "progressive":
        model = PNN(num_layers=2, hidden_features_per_column=width, adapter="linear")
    elif work.strategy == "packnet":
        model = PackNetModel(SimpleMLP(2, hidden_size=width, hidden_layers=2, drop_rate=0))
    weights = model.parameters()
    optimizer = torch.optim.SGD(weights, lr=0.1) if work.small else torch.optim.Adam(weights, lr=1e-3, fused=True)
    common = {
        "train_mb_size": work.batch_size,
        "train_epochs": work.epochs,
        "eval_mb_size": work.eval_batch,
        "evaluator": EvaluationPlugin(accuracy_metrics(experience=True, stream=True), loggers=[]),
    }
    loss = nn.CrossEntropyLoss()
    if work.strategy == "icarl":
        parts = {"feature_extractor": model[:-1], "classifier": model[-1], "optimizer": optimizer}
        return training.ICaRL(**parts, memory_size=MEMORY, buffer_transform=None, fixed_memory=True, **common)
    if work.strategy == "slda":
        return training.StreamingLDA(slda_model=model[:-1], criterion=loss, input_size=width, num_classes=10, **common)
    methods: dict[str, tuple[Any, dict[str, Any]]] = {
        "naive": (training.Naive, {}),
        "joint": (training.JointTraining, {}),
        "cumulative": (training.Cumulative, {}),
        "ewc": (training.EWC, {"ewc_lambda": 50}),
        "si": (training.SynapticIntelligence, {"si_lambda": 1.0}),
        "mas": (training.MAS, {}),
        "lwf": (training.LwF, {"alpha": 1.0, "temperature": 2.0}),
        "replay": (training.Replay, {"mem_size": MEMORY}),
        "der": (training.DER, {"mem_size": MEMORY, "beta": 0.0}),
        "derpp": (training.DER, {"mem_size": MEMORY}),
        "er_ace": (training.ER_ACE, {"mem_size": MEMORY, "batch_size_mem": work.batch_size}),
        "agem": (training.AGEM, {"patterns_per_exp": MEMORY // 5, "sample_size": 128}),
        "gem": (training.GEM, {"patterns_per_exp": MEMORY // 5}),
        "gdumb": (training.GDumb, {"mem_size": MEMORY}),
        "progressive": (training.PNNStrategy, {}),
        "packnet": (training.PackNet, {"post_prune_epochs": 1, "prune_proportion": 0.5}),
    }
    method, options = methods[work.strategy]
    return method(model=model, optimizer=optimizer, criterion=loss, **options, **common)


def main(name: str, cifar_path: str | None = None) -> None:
    started, work = time.perf_counter(), WORKLOADS[name]
    benchmark = make_benchmark(work, cifar_path)
    for seed in range(work.seeds):
        torch.manual_seed(seed)
        strategy = make_strategy(work)
        for stage, experience in enumerate(
            [benchmark.train_stream] if work.strategy == "joint" else benchmark.train_stream
        ):
            strategy.train(experience)
            # These two cannot evaluate a task before they have trained on it, and in the class setting no side does.
            only_seen = work.strategy in ("progressive", "packnet") or work.setting == "class"
            only_seen &= work.strategy != "joint"
            results = strategy.eval(benchmark.test_stream[: stage + 1] if only_seen else benchmark.test_stream)
    accuracies = [value for key, value in results.items() if key.startswith("Top1_Acc_Exp/eval_phase/test_stream")]
    print(json.dumps({"seconds": time.perf_counter() - started, "accuracy": sum(accuracies) / len(accuracies)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
