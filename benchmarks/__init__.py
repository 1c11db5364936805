"""Measurements of perdure beside its peers. Run each as `python -m benchmarks.NAME` from the project root."""
