"""Backbones, heads and adapters.

The built-in backbones are made of lazy layers: a run gives them their input size, and draws their weights
from its seed.
"""

from cl_bench.models.classifier import Classifier
from cl_bench.models.heads import Cosine, GrowingHead, Head, SharedHead, TaskHeads
from cl_bench.models.output import Output
from cl_bench.models.pretrained import Timm
from cl_bench.models.random_conv import RandomConv
from cl_bench.models.resnet import ResNet18
from cl_bench.models.simple import CNN, MLP
from cl_bench.objectives import MASKED

__all__ = [
    "CNN",
    "MASKED",
    "MLP",
    "Classifier",
    "Cosine",
    "GrowingHead",
    "Head",
    "Output",
    "RandomConv",
    "ResNet18",
    "SharedHead",
    "TaskHeads",
    "Timm",
]
