"""Noticing that a client has gone."""

import asyncio
from typing import Any

from starlette.requests import Request


async def unless_disconnected(request: Request, waiting: Any) -> Any:
    """The result of `waiting`, or None as soon as the client has gone. Its body must have been read."""
    result, gone = asyncio.ensure_future(waiting), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, gone], return_when=asyncio.FIRST_COMPLETED)
        return result.result() if result.done() else None
    finally:
        result.cancel()
        gone.cancel()
