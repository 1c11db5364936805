"""The routes for the web page's files, and for its sign-in."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, HTTPException, Request, Response

from perdure._server.api.routing import ServiceDep
from perdure._server.page import sign_in, views
from perdure._server.page.files import FILES, TYPES

router = APIRouter(include_in_schema=False)
router.include_router(views.router)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.api_route("/", methods=["GET", "HEAD"])
@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def static_file(request: Request) -> Response:
    if (file := FILES.get(request.scope["path"])) is None:
        raise HTTPException(404, "The page has no such file.")
    return Response(file.read_bytes(), media_type=TYPES[file.suffix], headers=_HEADERS)


@router.post("/page/sign-in")
def redeem_code(
    service: ServiceDep, code: Annotated[str, Body(embed=True, max_length=100)]
) -> dict[str, str]:
    if (key := sign_in.redeem(service.folder, code)) is None:
        raise HTTPException(401, "This link was used already, or is too old. Run `perdure ui` for a new one.")
    return {"key": key}


@router.post("/page/sign-out", status_code=204)
def sign_out(authorization: Annotated[str, Header()] = "") -> None:
    sign_in.revoke(authorization.partition(" ")[2].strip())


@router.get("/page/pulse", status_code=204)
async def pulse() -> None:
    """An open page polls this. That keeps the daemon running, and tells the page if it has stopped."""
