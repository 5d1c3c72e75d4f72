"""Streams whose ground truth is known, and the user's own table."""

from cl_bench.online.streams.base import Block, Stream
from cl_bench.online.streams.choices import Arms, Bandit, Experts, Recommender
from cl_bench.online.streams.classification import Classification, ConceptDrift, CovariateShift, LabelShift
from cl_bench.online.streams.convex import Absolute, Convex, GuessingGame, Quadratic, RandomSigns, SparseRegression
from cl_bench.online.streams.table import Table

__all__ = [
    "Absolute",
    "Arms",
    "Bandit",
    "Block",
    "Classification",
    "ConceptDrift",
    "Convex",
    "CovariateShift",
    "Experts",
    "GuessingGame",
    "LabelShift",
    "Quadratic",
    "RandomSigns",
    "Recommender",
    "SparseRegression",
    "Stream",
    "Table",
]
