"""The store's operations. `Store` is their public interface, and front ends call only that."""
