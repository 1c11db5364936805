"""`/health`, which a monitor may poll without the rest of the API being loaded."""

from starlette.responses import JSONResponse

import perdure
from perdure._base.errors import Error
from perdure._server.log import log
from perdure._server.service import Service


def health(service: Service) -> JSONResponse:
    """Anybody may ask, so the answer names no path. LifeOS's clients read `api_key_configured`."""
    try:
        service.store.collections()
        is_well = True
    except Error as error:
        log.warning("The health check failed: %s", error)
        is_well = False
    answer = {
        "status": "healthy" if is_well else "unhealthy",
        "service": "perdure",
        "version": perdure.__version__,
        "checks": {"store": is_well, "api_key_configured": service.store.config.llm_url is not None},
    }
    return JSONResponse(answer, 200 if is_well else 503)
