"""One module for each feature. Its `run_benchmarks(context)` records the feature's measurements at one size."""
