"""Learners, by the feedback that they need."""

from cl_bench.online.learners.bandits import EXP3, UCB, EpsilonGreedy, Greedy, Thompson
from cl_bench.online.learners.base import Learner
from cl_bench.online.learners.classifiers import Logistic, WindowRefit
from cl_bench.online.learners.convex import FTL, OGD, AdaGrad, Adam, RMSProp
from cl_bench.online.learners.experts import FixedShare, Hedge

__all__ = [
    "EXP3",
    "FTL",
    "OGD",
    "UCB",
    "AdaGrad",
    "Adam",
    "EpsilonGreedy",
    "FixedShare",
    "Greedy",
    "Hedge",
    "Learner",
    "Logistic",
    "RMSProp",
    "Thompson",
    "WindowRefit",
]
