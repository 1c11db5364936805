"""The application behind `/api`, `/health/full`, `/openapi.json` and the web page."""

from fastapi import FastAPI

import perdure
from perdure._server.api import admin, conversations, health, knowledge, lifeos, memories, records, search
from perdure._server.api.routing import Failure, answer_errors
from perdure._server.health import Checks
from perdure._server.page import routes as page
from perdure._server.service import Service


def build(service: Service) -> FastAPI:
    app = FastAPI(
        title="perdure",
        version=perdure.__version__,
        docs_url=None,  # These two pages load their scripts from other sites.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"4XX": {"model": Failure}, 503: {"model": Failure}},
    )
    app.state.service = service
    app.state.checks = Checks(health.CHECKS)
    answer_errors(app)
    for module in (search, records, memories, knowledge, conversations, admin, health, lifeos, page):
        app.include_router(module.router)
    schema = app.openapi

    def completed() -> dict[str, object]:
        """With what is dealt with before a request gets here: the token, and `/health`."""
        described = schema()
        described["paths"]["/health"] = {"get": health.PULSE}
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}

    app.openapi = completed  # type: ignore[method-assign]
    return app
