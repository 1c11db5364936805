from tests.support.daemon import agent, daemon  # noqa: F401
