"""A soak test: all clients use one large store and are killed at random. `python -m benchmarks.soak`."""
