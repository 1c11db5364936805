"""Each limit, tried at its edge and far past it: `python -m benchmarks.limits`."""
