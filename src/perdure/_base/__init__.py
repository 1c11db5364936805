"""Types and helpers that every other layer uses. This package imports no other layer."""
