"""The checks that only a training example gets: its answers, its calls and its truncation."""

from collections.abc import Iterator

from workbench.auditing.labels import LabelledSide
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.arguments import NotChecked, schema_problem, unchecked
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import decode_arguments

# With one of these, an answer that seems to be missing may be there under another name.
_MISNAMED_CODES = frozenset(("dropped-message", "dropped-field", "unknown-role"))


def training_findings(
    side: LabelledSide, earlier: list[Finding], max_length: int | None
) -> list[Finding]:
    """What would spoil training on a row, given the `earlier` findings of its stages."""
    prepared = side.prepared
    if prepared.tokens is None:
        return []
    findings: list[Finding] = []
    if _MISNAMED_CODES.isdisjoint(finding.code for finding in earlier):
        findings += _missing_answers(prepared.request)
    if max_length is not None:
        findings += _truncation(side.mask, max_length)
    if prepared.request.tools:
        findings += _unfitting_calls(prepared.request)
    if prepared.conversion is None:
        return findings
    return [prepared.conversion.as_sent(finding) for finding in findings]


def _missing_answers(request: ChatRequest) -> Iterator[Finding]:
    has_answer = False
    for index, message in enumerate(request.messages):
        if message["role"] != "assistant":
            continue
        has_answer = True
        if not _says_something(message):
            path = f"messages[{index}]"
            text = (
                f"{path} is empty, so it teaches the model to say nothing. "
                "Fill it, or drop the row."
            )
            yield Finding("empty-answer", "warning", text, "request", path=path)
    if not has_answer:
        text = "The row has no assistant turn, so it trains nothing. Add one."
        yield Finding("empty-mask", "warning", text, "tokens", blame="data")


def _says_something(message: Json) -> bool:
    """Whether any field but the role is neither empty nor blank."""
    for key, value in message.items():
        is_blank = isinstance(value, str) and value.isspace()
        if key != "role" and value and not is_blank:
            return True
    return False


def _truncation(mask: list[int], max_length: int) -> Iterator[Finding]:
    """A finding if trained tokens are cut. It has no blame: the row or the limit may be wrong."""
    lost = sum(mask[max_length:])
    if lost:
        text = (
            f"Cutting {len(mask):,} tokens to {max_length:,} loses {lost:,} of the "
            f"{sum(mask):,} trained ones. Raise the length, or drop the row."
        )
        yield Finding("truncated-answer", "warning", text, "tokens", token=max_length)


def _unfitting_calls(request: ChatRequest) -> Iterator[Finding]:
    """Calls that don't fit the row's own tools."""
    schemas = request.tool_schemas
    if not schemas:
        return
    for index, message in enumerate(request.messages):
        for position, call in enumerate(message.get("tool_calls") or ()):
            path = f"messages[{index}].tool_calls[{position}]"
            yield from _check_call(call.get("function", call), schemas, path)


def _check_call(function: Json, schemas: dict[str, Json], path: str) -> Iterator[Finding]:
    name = function["name"]
    if name not in schemas:
        text = f"{path} calls {quote(name)}, which is not among the row's tools. Add it."
        yield Finding("unknown-tool", "warning", text, "request", path=path, blame="data")
        return
    arguments = _arguments_of(function)
    if arguments is None:  # The template's checks report arguments that are no object.
        return
    try:
        problem = schema_problem(arguments, schemas[name])
    except NotChecked as reason:
        yield unchecked(name[:80], reason, "request", path=path)
        return
    if problem:
        text = f"The arguments of {path} {problem}. Repair the call."
        yield Finding("invalid-arguments", "warning", text, "request", path=path, blame="data")


def _arguments_of(function: Json) -> Json | None:
    arguments = function.get("arguments")
    if isinstance(arguments, dict):
        # Parquet gives every row each key that any row has, as null.
        return {key: value for key, value in arguments.items() if value is not None}
    return decode_arguments(str(arguments or ""))
