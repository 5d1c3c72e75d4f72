"""Tensors to a sequence of tasks."""

from cl_bench.scenarios.base import Scenario, Slice
from cl_bench.scenarios.blurry import Blurry
from cl_bench.scenarios.given import Given
from cl_bench.scenarios.pixel_maps import Permuted, Rotated
from cl_bench.scenarios.samples import Batch, Samples
from cl_bench.scenarios.sequence import Spec, TaskSequence
from cl_bench.scenarios.shifts import Coloured, GroupShift
from cl_bench.scenarios.split import ClassSplit

__all__ = [
    "Batch",
    "Blurry",
    "ClassSplit",
    "Coloured",
    "Given",
    "GroupShift",
    "Permuted",
    "Rotated",
    "Samples",
    "Scenario",
    "Slice",
    "Spec",
    "TaskSequence",
]
