"""The requests with which a server is loaded."""

import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, Self

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json
from workbench.generation.remote.options import ConnectionOptions
from workbench.generation.remote.own_protocol import SentBody, sent_as_chat
from workbench.protocol.logs.entry import LogPlace
from workbench.protocol.logs.shapes import items_of
from workbench.protocol.logs.single import TracedRequest
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.tracing.pipeline import ModelLike
from workbench.tracing.portable import as_json

_MARK_DIGITS = 9


class NumberedBody(NamedTuple):
    """A body to send, and which of the user's requests it is, from 1."""

    number: int
    body: Json


@dataclass(frozen=True)
class Workload:
    """One request or many, in OpenAI's form, and the findings of their conversion."""

    bodies: list[Json]
    has_unique_prefixes: bool
    findings: list[Finding]

    @classmethod
    def of(cls, request: RequestLike, protocol: str | None, *, unique_prefixes: bool) -> Self:
        """The workload of a request, or of a list of requests."""
        requests = several_requests(request) or [request]
        bodies = []
        findings = []
        for number, sent in enumerate(requests, 1):
            try:
                chat, conversion = read_request(sent, protocol)
            except RequestError as error:
                if len(requests) == 1:
                    raise
                raise RequestError(f"Request {number}: {error}", path=error.path) from error
            streamed = {"stream": True, "stream_options": {"include_usage": True}}
            bodies.append(as_json(chat).model_dump(mode="json") | streamed)
            findings += conversion.findings if conversion else []
            if (sent_body := SentBody.of(conversion)) is not None:
                findings.append(sent_as_chat(sent_body, "A load is sent as chat completions"))
        return cls(bodies, unique_prefixes, merge_findings(findings))

    def with_model(self, name: str | None, fallback: str | None) -> Self:
        """Each request for the named model, else for its own, else for the fallback."""
        bodies = []
        for body in self.bodies:
            model = name or body.get("model") or fallback
            bodies.append({**body, "model": model} if model else body)
        return replace(self, bodies=bodies)

    def endless(self) -> Iterator[NumberedBody]:
        """The requests in their order, again and again."""
        for index in count():
            row = index % len(self.bodies)
            body = self.bodies[row]
            yield NumberedBody(row + 1, with_new_prefix(body) if self.has_unique_prefixes else body)


def several_requests(request: RequestLike) -> list[RequestLike] | None:
    """The requests in a list of requests. None for one request, which may be a list of messages."""
    if not isinstance(request, list | tuple) or not request:
        return None
    return list(request) if _is_request(request[0]) else None


def _is_request(value: object) -> bool:
    if isinstance(value, Mapping):
        return "role" not in value and items_of(dict(value), LogPlace("")) is not None
    return isinstance(value, ChatRequest | TracedRequest | list | tuple)


def served_name(model: ModelLike | None) -> str | None:
    """The model that was given with a URL, as the name to send."""
    if model is None:
        return None
    if not isinstance(model, str | os.PathLike):
        raise RequestError(
            f"With a URL, the model is the name that the server knows, not a "
            f"{type(model).__name__}. Give that name, or leave the model out."
        )
    return os.fspath(model)


def refuse_server_options(
    request: RequestLike, options: ConnectionOptions, *, unique_prefixes: bool
) -> None:
    """Raise if a local model was given what only a server takes."""
    options.refuse_without_server()
    if unique_prefixes:
        raise RequestError(
            "Unique prefixes are for a server. A local model is profiled without its prefix cache."
        )
    if several_requests(request):
        raise RequestError("A list of requests is a load for a server. Give its URL, or just one.")


def with_new_prefix(body: Json) -> Json:
    """The request with a random number before its first message, and in its first tool.

    A template may write either of them first, and a prefix cache ends where a prompt is new.
    """
    mark = f"{secrets.randbelow(10**_MARK_DIGITS):0{_MARK_DIGITS}} "
    first, *others = body["messages"]
    content = first.get("content") or ""
    if isinstance(content, list):
        content = [{"type": "text", "text": mark}, *content]
    else:
        content = f"{mark}{content}"
    marked = {**body, "messages": [{**first, "content": content}, *others]}

    tools = body.get("tools")
    if tools and isinstance(tools[0].get("function"), dict):
        function = tools[0]["function"]
        function = {**function, "description": f"{mark}{function.get('description') or ''}"}
        marked["tools"] = [{**tools[0], "function": function}, *tools[1:]]
    return marked
