"""Everything at once on one large store, with random kills: `python -m benchmarks.soak`."""
