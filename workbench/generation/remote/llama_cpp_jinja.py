"""A llama.cpp server as a Jinja engine: it renders its own template, and generates nothing."""

import re

from workbench.core.errors import RenderError, TemplateRefusal, WorkbenchError
from workbench.core.values import Json
from workbench.generation.remote.connection import Connection, ServerFailure
from workbench.generation.remote.exchange import text_at
from workbench.generation.remote.llama_cpp import LlamaCpp
from workbench.generation.remote.server import RemoteServer
from workbench.templates.template import Template

_LINE = re.compile(r"at line (\d+), column \d+ in source")
_REFUSAL = "Jinja Exception: "
_TEMPLATE_FAILURES = (400, 500)


class LlamaCppRenderer:
    """The template of the server on a connection, and its prompts. Any other engine is refused."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._server = RemoteServer(connection)
        listed = connection.send("models")
        if listed.failure and listed.status not in (404, 405):
            raise ServerFailure(listed.failure)
        engine = self._server.engine
        served = self._server.template(None) if isinstance(engine, LlamaCpp) else None
        if served is None:
            found = "does not tell its template"
            if not isinstance(engine, LlamaCpp):
                found = f"runs {engine.name or 'something else'}"
            raise WorkbenchError(
                f"Lint compares with llama.cpp, and the server at {connection.url} {found}. "
                "Give a llama-server that has one model, or check this one with `workbench doctor`."
            )
        self.template = Template(
            served.text, name=connection.url, special_tokens=served.special_tokens
        )

    def render(self, request: Json) -> str:
        """The prompt. If the template fails, it raises a `RenderError` that has only the reason."""
        exchange = self._connection.send("/apply-template", self._server.addressed(request))
        answer = exchange.events[0].value if exchange.events else {}
        if exchange.failure is None:
            prompt = text_at(answer, "prompt")
            if prompt is None:
                raise WorkbenchError(f"The server at {self._connection.url} answered no prompt.")
            return prompt
        message = text_at(answer, "error", "message")
        if exchange.status not in _TEMPLATE_FAILURES or message is None:
            raise ServerFailure(exchange.failure)
        raise _template_error(self._connection.blanked(message))


def _template_error(message: str) -> RenderError:
    """The error in a message that quotes the source, with the innermost line that it names."""
    lines = _LINE.findall(message)
    line = int(lines[-1]) if lines else None
    reason = message.rpartition("Error: ")[2].strip()
    if reason.startswith(_REFUSAL):
        return TemplateRefusal(reason.removeprefix(_REFUSAL), line=line)
    return RenderError(reason, line=line)
