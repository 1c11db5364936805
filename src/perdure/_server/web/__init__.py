"""The port: who may come in, and which application answers."""
