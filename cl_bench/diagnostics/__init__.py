"""Opt-in metrics that ask why a model forgot. Each adds a section to the record, and a figure."""

from cl_bench.diagnostics.gradients import FisherMass, GradientCosine
from cl_bench.diagnostics.landscape import DecisionBoundary, FeatureMap, Interpolation
from cl_bench.diagnostics.samples import Flips, MemoryComposition

__all__ = [
    "DecisionBoundary",
    "FeatureMap",
    "FisherMass",
    "Flips",
    "GradientCosine",
    "Interpolation",
    "MemoryComposition",
]
