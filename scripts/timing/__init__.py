"""The parts of scripts/benchmark.py. Each side runs in a process of its own."""
