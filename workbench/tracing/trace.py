"""One request, with the record of every stage that it reached."""

from dataclasses import dataclass, field
from typing import Annotated, Self

from workbench.core import packing
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.record import UNLESS_EMPTY, Stored, encodable_json
from workbench.core.values import Json
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import Generation
from workbench.media.load import Media
from workbench.parsing.recorder import Parse
from workbench.protocol.dialects import Conversion
from workbench.protocol.events import TimedChunk
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.redacting.detect import Patterns
from workbench.redacting.masker import SecretMasker
from workbench.redacting.report import MaskedKind
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens
from workbench.tracing import integrity
from workbench.tracing.server_record import ServerRecord

_MOST_PLAIN_ROWS = 4000


@dataclass(frozen=True, repr=False, kw_only=True)
class Trace(Stored):
    """The records of one request's stages, and all their findings.

    >>> import workbench as wb
    >>> messages = [{"role": "user", "content": "Name a harbour."}]
    >>> trace = wb.trace(messages, "HuggingFaceTB/SmolLM2-135M-Instruct", generate=False)
    >>> trace.save("run.json")
    >>> wb.Trace.load("run.json").tokens
    Tokens(34 tokens, 0 in the assistant mask)

    A stage that was not reached is None, and `failure` is the finding that says why. With an
    `upstream`, the request went to that server: `chunks` is what it sent, and `server` is what it
    told of its prompt and its model's output. The prompt and tokens are the reference's, or
    without one the server's.
    """

    view = "Trace"
    kind = "trace"
    version = 1

    model: str
    request: ChatRequest
    conversion: Conversion | None = None
    media: Media | None = None
    prompt: Prompt | None = None
    tokens: Tokens | None = None
    choices: list[TracedChoice] = field(default_factory=list)
    response: ChatCompletion | None = None
    findings: list[Finding] = field(default_factory=list)
    failure: Finding | None = None
    upstream: str | None = None
    chunks: list[TimedChunk] = field(default_factory=list)
    raw_body: str | None = None
    """A rejected request's body, as it was sent. If it can't be read, `request` is a blank one."""
    server: Annotated[ServerRecord | None, UNLESS_EMPTY] = None
    masked: Annotated[list[MaskedKind], UNLESS_EMPTY] = field(default_factory=list)
    """What `redacted` has masked."""
    route: Annotated[str | None, UNLESS_EMPTY] = None
    """What a client asked for, such as "POST /v1/messages". None for a chat completion."""

    @property
    def generation(self) -> Generation | None:
        """The first choice's generation."""
        return self.choices[0].generation if self.choices else None

    @property
    def parse(self) -> Parse | None:
        """The first choice's parse."""
        return self.choices[0].parse if self.choices else None

    @property
    def finish_reason(self) -> str | None:
        """The first choice's, as the client got it."""
        if self.response is None or not self.response.choices:
            return None
        return self.response.choices[0].finish_reason

    def redacted(self, patterns: Patterns = ()) -> "Trace":
        """A copy to share, with keys, tokens, passwords and e-mail addresses masked everywhere.

        >>> import workbench as wb
        >>> chat = [{"role": "user", "content": "Tell ann@sea.org about ACME-42."}]
        >>> trace = wb.trace(chat, "HuggingFaceTB/SmolLM2-135M-Instruct", generate=False)
        >>> safe = trace.redacted(patterns=[r"ACME-\\d+"])
        >>> safe.request.messages[0]["content"]
        'Tell *********** about *******.'
        >>> [(row.kind, row.secrets) for row in safe.masked]
        [('e-mail address', 1), ('pattern 1', 1)]

        `patterns` are your own regular expressions. Counts and offsets stay true, and masked tokens
        get negative ids. A secret that has no known look, such as a name, needs a pattern.
        """
        from workbench.tracing.redaction import redact_trace

        return redact_trace(self, SecretMasker(patterns))

    def to_dict(self) -> Json:
        """The trace as JSON values. `generation` and `parse` repeat the first choice's."""
        data = super().to_dict()
        if self.raw_body is None:  # So that a trace without one is written as it always was.
            del data["raw_body"]
        first = data["choices"][0] if self.choices else {}
        return data | {"generation": first.get("generation"), "parse": first.get("parse")}

    def saved_json(self) -> str:
        """The text that `save` writes: `to_json()`, or for a long trace the packed format 2."""
        if self._rows() <= _MOST_PLAIN_ROWS:
            return self.to_json()
        try:
            return encodable_json(packing.pack(self.to_dict()))
        except WorkbenchError:  # Packed, it would be refused as a bomb.
            return self.to_json()

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """The trace that gave this `to_dict()`, or whose `saved_json()` decodes to this."""
        if isinstance(data, dict) and data.get("schema_version") == packing.VERSION:
            data = packing.unpack(data)
        return super().from_dict(data)

    @classmethod
    def _migrated(cls, data: Json, name: str) -> Json:
        if cls.saved_version(data) == packing.VERSION:
            return data
        return super()._migrated(data, name)

    def check(self) -> None:
        if self.prompt is not None:
            integrity.check_prompt(self.prompt)
        if self.tokens is not None:
            integrity.check_tokens(self.tokens, self.prompt)
        for index, choice in enumerate(self.choices):
            integrity.check_choice(choice, index)
        if self.server is not None and self.server.diff is not None:
            integrity.check_diff(self.server.diff)

    def _rows(self) -> int:
        """The number of tokens, spans, steps and chunks, which is what makes a trace large."""
        rows = len(self.chunks) + sum(len(choice.parse.steps) for choice in self.choices)
        if self.prompt is not None:
            rows += len(self.prompt.spans)
        if self.tokens is not None:
            rows += len(self.tokens)
        return rows

    def __repr__(self) -> str:
        findings = len(self.findings)
        return f"Trace({self.model!r}, finish_reason={self.finish_reason!r}, {findings} findings)"
