"""Benchmarks of each feature's speed, memory and quality against baselines. See `python -m benchmarks --help`."""
