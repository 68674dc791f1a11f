"""Noticing that a client has gone."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import Request

Outcome = TypeVar("Outcome")


async def unless_disconnected(request: Request, waiting: Awaitable[Outcome]) -> Outcome | None:
    """The result of `waiting`, or None as soon as the client has gone.

    The request's body must have been read, so that the next message is the disconnection.
    """
    result = asyncio.ensure_future(waiting)
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, gone], return_when=asyncio.FIRST_COMPLETED)
        return result.result() if result.done() else None
    finally:
        result.cancel()
        gone.cancel()
