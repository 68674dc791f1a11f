"""Reading a request in the protocol of the route that it was sent to."""

from dataclasses import replace

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.protocol.dialects import Conversion, named_dialect, request_dialect
from workbench.protocol.routes import CHAT, TOKEN_IDS, TracedRoute


def convert_routed(body: Json, route: TracedRoute) -> Conversion | None:
    """A body's conversion, not yet validated. The chat route takes any protocol that it detects."""
    if route in (CHAT, TOKEN_IDS):
        dialect, _ = request_dialect(body)
        return dialect.convert_request(body)
    return convert_native(body, route)


def convert_native(body: Json, route: TracedRoute) -> Conversion:
    """The conversion of a body that was sent to another protocol's own route."""
    dialect = named_dialect(route.protocol)
    conversion = dialect.convert_request(body)
    if conversion is None:
        raise ValueError(f"Requests to {route.path} need no conversion.")
    message = f"This request to {route.path} was converted to OpenAI's chat form."
    if conversion.left_out:
        message += f" That has no place for {listing(conversion.left_out)}."
    notice = Finding("converted-request", "info", message, "request", subject=dialect.name)
    return replace(conversion, findings=[notice, *conversion.findings])
