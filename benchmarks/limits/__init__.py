"""Test each documented limit at its value and far above it: `python -m benchmarks.limits`."""
