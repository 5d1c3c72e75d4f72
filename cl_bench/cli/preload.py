"""Imported by the process that a sweep's workers are forked from, so that they share one import."""

from cl_bench.cli.heavy_imports import import_training

import_training()
