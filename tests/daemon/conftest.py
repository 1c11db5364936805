from tests.support.daemon import agent, at_startup, daemon  # noqa: F401
