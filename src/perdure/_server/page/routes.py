"""The routes for the web page's files, and for its sign-in."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Request, Response

from perdure._server.api.routing import ServiceDep
from perdure._server.page import calendar, symbols, views
from perdure._server.page.files import FILES, TYPES

router = APIRouter(include_in_schema=False)
router.include_router(views.router)
router.include_router(calendar.router)
router.include_router(symbols.router)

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


@router.get("/page/sign-in")
def challenge(service: ServiceDep) -> dict[str, str]:
    return {"challenge": service.sign_in.challenge}


@router.post("/page/sign-in")
def redeem_code(
    request: Request, service: ServiceDep, code: Annotated[str, Body(embed=True, max_length=100)]
) -> dict[str, str]:
    if (secret := service.sign_in.redeem(code, request.scope["server"][1])) is None:
        raise HTTPException(401, "This link was used already, or is too old. Run `perdure ui` for a new one.")
    return {"key": service.sign_in.make_key(secret), "secret": secret}


@router.post("/page/sign-out", status_code=204)
def sign_out(service: ServiceDep) -> None:
    service.sign_in.revoke()


@router.get("/page/pulse")
def pulse(service: ServiceDep) -> dict[str, str]:
    """An open page polls this. That keeps the daemon running, and tells the page of changes to the store."""
    return {"change": str(service.store.browser.read_change())}
