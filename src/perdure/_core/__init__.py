"""Every operation, written once. `Store` is their public face, and the front ends call nothing else."""
