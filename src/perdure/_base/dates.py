"""TEMPORARY: until its users import `_base.times`."""

from perdure._base.times import written_at

__all__ = ["written_at"]
