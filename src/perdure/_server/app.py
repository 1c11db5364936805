"""The application behind `/api`, `/health/full`, `/openapi.json` and the web page."""

from fastapi import FastAPI

import perdure
from perdure._server.api import admin, code, knowledge, lifeos, memories, records, sessions, team
from perdure._server.api.routing import Failure, add_error_handlers
from perdure._server.health import Checks
from perdure._server.page import routes as page
from perdure._server.service import Service


def build_api(service: Service) -> FastAPI:
    app = FastAPI(
        title="perdure",
        version=perdure.__version__,
        docs_url=None,  # These two pages load their scripts from other sites.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"4XX": {"model": Failure}, 503: {"model": Failure}},
    )
    app.state.service = service
    app.state.checks = Checks(admin.CHECKS)
    add_error_handlers(app)
    for router in (
        records.search_router,
        records.router,
        memories.router,
        sessions.router,
        code.router,
        knowledge.router,
        knowledge.conversations_router,
        admin.router,
        admin.health_router,
        team.router,
        team.share_router,
        lifeos.router,
        page.router,
    ):
        app.include_router(router)
    schema = app.openapi

    def completed() -> dict[str, object]:
        """Add the token and `/health` to the schema. Both are handled before a request reaches this app."""
        described = schema()
        described["paths"]["/health"] = {"get": admin.HEALTH_SCHEMA}
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return described | {"security": [{"token": []}]}

    app.openapi = completed  # type: ignore[method-assign]
    return app
