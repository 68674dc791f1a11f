"""The route by which the page stores its workspace. It is the page's own, and not public."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from workbench.core.files import parse_json_values
from workbench.protocol.read import validate
from workbench.ui.store import Inputs, WorkspaceStore, fingerprint


class _SentWorkspace(BaseModel):
    visitor: str
    revision: int
    values: Inputs


def saving_route(store: WorkspaceStore, without_keys: Callable[[Inputs], Inputs]) -> Route:
    """The route. It answers with the address and the revision that the values then have."""

    def save(address: str, body: bytes) -> Response:
        decoded = parse_json_values(body.decode(errors="replace"), "The workspace")[0]
        sent = validate(_SentWorkspace, decoded)
        owner = fingerprint(sent.visitor)
        address, revision = store.save(address, owner, sent.revision, without_keys(sent.values))
        return JSONResponse({"address": address, "revision": revision})

    async def receive(request: Request) -> Response:
        return await asyncio.to_thread(save, request.path_params["address"], await request.body())

    return Route("/app/workspaces/{address}", receive, methods=["PUT"])
