"""The application behind `/api`, `/health/full`, `/openapi.json` and the web page."""

from fastapi import FastAPI

import perdure
from perdure._server.api import health, knowledge, memories, records, search, upkeep
from perdure._server.api.routing import Failure, answer_errors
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
    app.state.checks = {}
    answer_errors(app)
    for module in (health, records, memories, search, upkeep, knowledge, page):
        app.include_router(module.router)
    schema = app.openapi

    def with_token() -> dict[str, object]:
        """The door asks for it, so no route declares it."""
        described = schema()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}

    app.openapi = with_token  # type: ignore[method-assign]
    return app
