"""`python -m timing.with_pytorch WORKLOAD [NPZ]`: the same arithmetic as a bare loop on resident tensors.

It borrows cl_bench's readers, convolutional models and batched augmentation, so that only the framework is missing.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimiser imports this on first use, and imports are not timed.
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from cl_bench import data as readers
from cl_bench.models import CNN, ResNet18
from cl_bench.transforms.geometry import crop_and_flip
from timing.workloads import ANGLES, MEMORY, WORKLOADS


def add_exact_fisher(
    model: nn.Module, images: Tensor, fisher: list[Tensor], scaled: Callable[[Tensor], Tensor]
) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    for chunk in images.split(1024):
        inputs, outputs, hidden = [], [], scaled(chunk).flatten(1)
        for layer in layers:
            inputs.append(hidden.detach())
            outputs.append(layer(hidden))
            hidden = outputs[-1].relu()
        p, squares = outputs[-1].detach().softmax(1), [torch.zeros_like(output) for output in outputs]
        for label in range(10):
            score = (one_hot(torch.tensor(label), 10) - p) * p[:, label, None].sqrt()
            for total, gradient in zip(
                squares, torch.autograd.grad(outputs[-1], outputs, score, retain_graph=True), strict=True
            ):
                total.addcmul_(gradient, gradient)
        for index, (x, square) in enumerate(zip(inputs, squares, strict=True)):
            fisher[2 * index] += square.T @ x.square() / len(images)
            fisher[2 * index + 1] += square.sum(0) / len(images)


def main(name: str, cifar_path: str | None = None) -> None:
    started, work, rng = time.perf_counter(), WORKLOADS[name], np.random.default_rng(0)
    cifar = work.scenario == "split_cifar10"
    data = readers.npz(Path(cifar_path)) if cifar_path else getattr(readers, work.dataset)()
    splits = [(split.x[:], torch.from_numpy(split.y)) for split in (data.train, data.test)]
    if work.scenario == "rotated_mnist":
        train, test = ([(x.rot90(angle // 90, (2, 3)).contiguous(), y) for angle in ANGLES] for x, y in splits)
    else:
        train, test = ([(x[y // 2 == task], y[y // 2 == task]) for task in range(5)] for x, y in splits)
    mean, std = (255 * torch.tensor(values).view(-1, 1, 1) for values in work.statistics or [[0.0], [1.0]])

    def scaled(x: Tensor) -> Tensor:
        return x.float().sub_(mean).div_(std)

    width = work.hidden
    mlp = nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
    model = nn.Sequential(ResNet18(20) if cifar else CNN() if work.model == "cnn" else mlp, nn.LazyLinear(10))
    model(scaled(train[0][0][:2]))
    weights = list(model.parameters())
    optimizer = torch.optim.SGD(weights, lr=0.1) if work.small else torch.optim.Adam(weights, lr=1e-3, fused=True)
    fisher, anchors = [torch.zeros_like(weight) for weight in weights], []  # type: ignore[var-annotated]
    all_threads = torch.get_num_threads()
    kept_x, kept_y = train[0][0][:0], train[0][1][:0]

    for task, (images, labels) in enumerate(train):
        model.train()
        torch.set_num_threads(1 if work.small else all_threads)  # The quicker choice for each.
        for rows in torch.randperm(len(labels)).split(work.batch_size):
            x, y = images[rows], labels[rows]
            if len(kept_y):
                slots = torch.randperm(len(kept_y))[: work.batch_size]
                x, y = torch.cat([x, kept_x[slots]]), torch.cat([y, kept_y[slots]])
            optimizer.zero_grad()
            cross_entropy(model(scaled(crop_and_flip(x, rng) if cifar else x)), y).backward()
            for weight, importance, anchor in zip(weights, fisher, anchors, strict=False):
                if weight.grad is not None:
                    weight.grad.addcmul_(importance, weight.detach() - anchor, value=100)
            optimizer.step()
        model.eval()
        torch.set_num_threads(all_threads)
        if work.strategy == "replay":
            old, new = (
                torch.randperm(len(kept_y))[: MEMORY * task // (task + 1)],
                torch.randperm(len(labels))[: MEMORY // (task + 1)],
            )
            kept_x, kept_y = torch.cat([kept_x[old], images[new]]), torch.cat([kept_y[old], labels[new]])
        if work.strategy == "ewc":
            add_exact_fisher(model, images, fisher, scaled)
            anchors = [weight.detach().clone() for weight in weights]
        with torch.no_grad():
            accuracies = [
                (torch.cat([model(scaled(part)).argmax(1) for part in x.split(work.eval_batch)]) == y).float().mean()
                for x, y in (test[: task + 1] if work.setting == "class" else test)
            ]
    print(json.dumps({"seconds": time.perf_counter() - started, "accuracy": float(sum(accuracies) / len(accuracies))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
