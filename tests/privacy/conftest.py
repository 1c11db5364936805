from tests.support.daemon import agent, daemon  # noqa: F401
from tests.support.page import api, served, service  # noqa: F401
