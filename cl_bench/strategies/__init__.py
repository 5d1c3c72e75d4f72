"""Continual-learning methods: one file each, on the hooks of `Strategy`."""

from cl_bench.strategies.base import Step, Strategy, Task
from cl_bench.strategies.baselines import Cumulative, Joint, Naive
from cl_bench.strategies.ewc import EWC
from cl_bench.strategies.lora import LoRA
from cl_bench.strategies.replay import Replay

__all__ = ["EWC", "Cumulative", "Joint", "LoRA", "Naive", "Replay", "Step", "Strategy", "Task"]
