"""A memory of the samples that best reproduce each class's mean features (Welling 2009)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples
from cl_bench.strategies.parts.memory import Memory
from cl_bench.strategies.parts.statistics import features_of


def herd(features: Tensor, count: int) -> Tensor:
    """Rows in the order that keeps the mean of those chosen nearest to the mean of all."""
    mean = features.mean(0)
    shortfall = torch.zeros_like(mean)
    handicap = features.square().sum(1) / 2
    chosen = []
    for _ in range(min(count, len(features))):
        shortfall += mean
        best = torch.addmv(handicap, features, shortfall, beta=-1).argmax(0, keepdim=True)
        shortfall -= features.index_select(0, best)[0]
        handicap.index_fill_(0, best, torch.inf)
        chosen.append(best)
    return torch.cat(chosen)


def unit_features(model: Classifier, data: Samples) -> Tensor:
    return normalize(torch.cat([features for features, _ in features_of(model, data)]))


def add_exemplars(memory: Memory, model: Classifier, data: Samples, per_class: int | None = None) -> None:
    """Herd each class of a task, and make room by dropping the last-chosen exemplars of all classes."""
    labels = data.label.unique().tolist()
    known = int((memory.columns["rank"] == 0).sum()) if memory else 0
    count = per_class or math.ceil(memory.capacity / (known + len(labels)))
    kept, ranks = (memory.contents(), [memory.columns["rank"]]) if memory else (data[:0].load(), [])
    for label in labels:
        own = data[data.label == label]
        exemplars = own[herd(unit_features(model, own), count)].load()
        kept = kept.join(exemplars)
        ranks.append(torch.arange(len(exemplars), device=kept.x.device))
    rank, rows = (column[: memory.capacity] for column in torch.cat(ranks).sort(stable=True))
    memory.replace(kept[rows], rank=rank.clone())
