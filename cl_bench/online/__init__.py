"""The round-by-round track: act, pay a loss, learn. NumPy only, with repeats as an array's first axis."""

from cl_bench.online.adaptation import Adaptation
from cl_bench.online.detectors import Detector
from cl_bench.online.learners import Learner
from cl_bench.online.streams import Arms, Block, Classification, Convex, Stream

__all__ = ["Adaptation", "Arms", "Block", "Classification", "Convex", "Detector", "Learner", "Stream"]
