"""Avalanche's benchmarks and plugins. Avalanche is imported only when one of them is used."""

from cl_bench.interop.benchmarks import avalanche_dataset
from cl_bench.interop.plugins import AvalanchePlugin

__all__ = ["AvalanchePlugin", "avalanche_dataset"]
