"""What hooks have handed to agents."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from perdure._base.serialization import to_json
from perdure._server.api.routing import Input, Limit, Offset, StoreDep

router = APIRouter(prefix="/api", tags=["Sessions"])


class RecalledQuery(Input):
    session: str | None = Field(None, description="Only this session. The start of its id will do.")
    limit: Limit = 100
    offset: Offset = 0


@router.get("/recalled")
def list_recalled(store: StoreDep, query: Annotated[RecalledQuery, Query()]) -> dict[str, Any]:
    """What hooks on this machine have handed to agents in the last 30 days, newest first."""
    recalls = store.recalled(query.session)
    return {"recalls": to_json(recalls[query.offset : query.offset + query.limit]), "total": len(recalls)}
