from tests.support.daemon import agent, daemon  # noqa: F401
from tests.support.page import api, household, served, service  # noqa: F401
