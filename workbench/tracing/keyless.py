"""A trace without the keys of its request.

In a prompt or an output a key becomes as many asterisks, so that spans and offsets stay true. The
ids of its tokens would spell it, so they are replaced too.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel

from workbench.core.finding import Finding, Findings, merge_findings
from workbench.core.secrets import BLANK, FILL, Blanker, secrets_in
from workbench.core.values import Json
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import GeneratedToken, Generation
from workbench.parsing.changes import ServedComparison
from workbench.parsing.recorder import Parse, Step
from workbench.protocol.dialects import Conversion
from workbench.protocol.events import TimedChunk
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion, Delta, Logprobs
from workbench.tokens.diff import Diff, PlacedSide, compared, side_of_text
from workbench.tokens.tokenize import Tokens
from workbench.tracing.server_record import ServerRecord
from workbench.tracing.trace import Trace

Model = TypeVar("Model", bound=BaseModel)

_BLANKED_ID = -1
_BLANK_RUN = re.compile(f"{re.escape(FILL)}+")
_BLANKED_PROMPT = Finding(
    "blanked-key",
    "info",
    "The prompt holds a key from the request, and a model would read it. Here it shows as "
    "asterisks, and its tokens have negative ids.",
    "template",
)


def keys_of(request: ChatRequest, conversion: Conversion | None) -> set[str]:
    """The keys in a request, as it was sent and as it was converted."""
    keys = secrets_in({**vars(request), **(request.model_extra or {})})
    if conversion is not None:
        keys |= secrets_in(conversion.original)
    return keys


def findings_without_keys(findings: Iterable[Finding], keys: Collection[str]) -> list[Finding]:
    """The findings, with the keys blanked wherever they quote one."""
    return _findings(findings, Blanker(keys))


def without_keys(trace: Trace, keys: Collection[str]) -> Trace:
    """The trace with these keys blanked in every stage."""
    if not keys:
        return trace
    blanker = Blanker(keys)
    blanked = replace(blank_stages(trace, blanker), chunks=_chunks(trace, blanker))
    if trace.prompt is not None and _holds_key(trace.prompt.text, blanker):
        return replace(blanked, findings=merge_findings(blanked.findings, [_BLANKED_PROMPT]))
    return blanked


def blank_stages(trace: Trace, blanker: Blanker) -> Trace:
    """The trace with a blanker's secrets gone from every stage's record. Its events stay."""
    prompt = trace.prompt
    if prompt is not None:
        text = blanker.text(prompt.text, keep_length=True)
        prompt = replace(prompt, text=text, findings=_findings(prompt.findings, blanker))
    return replace(
        trace,
        request=ChatRequest.model_validate(blanker.request(trace.request.model_dump())),
        conversion=_conversion(trace.conversion, blanker),
        prompt=prompt,
        tokens=_tokens(trace.tokens, blanker),
        choices=[_choice(choice, blanker) for choice in trace.choices],
        response=_response(trace.response, blanker),
        findings=_findings(trace.findings, blanker),
        failure=_finding(trace.failure, blanker) if trace.failure else None,
        raw_body=trace.raw_body and blanker.text(trace.raw_body),
        server=_server(trace.server, blanker),
    )


def diff_without_keys(diff: Diff, keys: Collection[str]) -> Diff:
    """The diff with these keys blanked. A side that holds one is compared by its words."""
    return _diff(diff, Blanker(keys)) if keys else diff


def _diff(diff: Diff, blanker: Blanker) -> Diff:
    sides = []
    for side in (diff.left, diff.right):
        text = blanker.text(side.text, keep_length=True)
        findings = _findings(side.findings, blanker)
        if text != side.text:
            side = replace(side_of_text(text).side, name=side.name)
        sides.append(replace(side, findings=findings))
    findings = _findings(diff.findings, blanker)
    if diff.is_unchecked or [side.text for side in sides] == [diff.left.text, diff.right.text]:
        return replace(diff, left=sides[0], right=sides[1], findings=findings)
    return replace(compared(*(PlacedSide(side, None) for side in sides)), findings=findings)


def _holds_key(text: str | None, blanker: Blanker) -> bool:
    return text is not None and blanker.text(text) != text


def _chunks(trace: Trace, blanker: Blanker) -> list[TimedChunk]:
    """A server's events. They are left out if the output repeats a key, which they'd spell."""
    if any(_holds_key(choice.parse.text, blanker) for choice in trace.choices):
        return []
    return [replace(chunk, data=blanker.text(chunk.data)) for chunk in trace.chunks]


def _server(server: ServerRecord | None, blanker: Blanker) -> ServerRecord | None:
    """What a server has told. Ids that would spell a key are left out."""
    if server is None:
        return None
    second = server.second_request
    if _holds_key(server.prompt_text, blanker):
        text = blanker.text(server.prompt_text or "", keep_length=True)
        server = replace(server, prompt_text=text, prompt_ids=None)
    if _holds_key(server.raw_output, blanker):
        text = blanker.text(server.raw_output or "", keep_length=True)
        server = replace(server, raw_output=text, output_ids=None)
        second = second and replace(second, response="")
    return replace(
        server,
        template=server.template and blanker.text(server.template, keep_length=True),
        second_request=second and replace(second, response=blanker.text(second.response)),
        diff=server.diff and _diff(server.diff, blanker),
    )


def _findings(findings: Iterable[Finding], blanker: Blanker) -> list[Finding]:
    return Findings(_finding(finding, blanker) for finding in findings)


def _finding(finding: Finding, blanker: Blanker) -> Finding:
    finding = replace(finding, message=blanker.message(finding.message))
    if finding.subject is not None:
        finding = replace(finding, subject=blanker.message(finding.subject))
    if finding.request is not None:
        finding = replace(finding, request=blanker.request(finding.request))
    return finding


def _conversion(conversion: Conversion | None, blanker: Blanker) -> Conversion | None:
    if conversion is None:
        return None
    return replace(
        conversion,
        original=blanker.request(conversion.original),
        converted=blanker.request(conversion.converted),
        findings=_findings(conversion.findings, blanker),
    )


def _tokens(tokens: Tokens | None, blanker: Blanker) -> Tokens | None:
    """The tokens of the blanked text. Each blanked piece gets a negative id of its own."""
    if tokens is None:
        return None
    tokens = replace(tokens, findings=_findings(tokens.findings, blanker))
    text = blanker.text(tokens.text, keep_length=True)
    if text == tokens.text:
        return tokens
    ids = list(tokens.ids)
    first_id = min([0, *ids]) + _BLANKED_ID
    made_up_ids: dict[str, int] = {}
    for position, (start, end) in enumerate(tokens.offsets):
        if _is_changed(text, tokens.text, start, end):
            ids[position] = made_up_ids.setdefault(text[start:end], first_id - len(made_up_ids))
    known = tokens.spellings | {
        token_id: piece.encode(errors="replace").hex() for piece, token_id in made_up_ids.items()
    }
    spellings = {token_id: known[token_id] for token_id in ids}
    return replace(tokens, text=text, ids=ids, spellings=spellings)


def _is_changed(blanked: str, text: str, start: int, end: int) -> bool:
    """Whether a stretch has a blank. An empty one is bytes of the character that follows it."""
    end = max(end, start + 1)
    return blanked[start:end] != text[start:end]


def _choice(choice: TracedChoice, blanker: Blanker) -> TracedChoice:
    return TracedChoice(_generation(choice.generation, blanker), _parse(choice.parse, blanker))


def _generation(generation: Generation, blanker: Blanker) -> Generation:
    text = blanker.text(generation.text, keep_length=True)
    spelled = "".join(token.text for token in generation.tokens)
    blanked = blanker.text(spelled, keep_length=True)
    # A server's tokens may lack their texts, or have U+FFFD for a part of a character.
    is_unplaced = text != generation.text and _blanks(blanked) < _blanks(text)
    tokens = []
    token_ids = list(generation.token_ids)
    start = 0
    for position, token in enumerate(generation.tokens):
        end = start + len(token.text)
        if is_unplaced or _is_changed(blanked, spelled, start, end):
            piece = FILL * len(token.text) if is_unplaced else blanked[start:end]
            token = _blanked_token(token, piece)
            if position < len(token_ids):
                token_ids[position] = _BLANKED_ID
        others = [other for other in token.alternatives if not _holds_key(other.text, blanker)]
        tokens.append(replace(token, alternatives=others))
        start = end
    if len(token_ids) != len(tokens) and (text != generation.text or blanked != spelled):
        token_ids = [_BLANKED_ID] * len(token_ids)
    findings = _findings(generation.findings, blanker)
    return replace(generation, text=text, token_ids=token_ids, tokens=tokens, findings=findings)


def _blanks(text: str) -> int:
    return len(_BLANK_RUN.findall(text))


def _blanked_token(token: GeneratedToken, text: str) -> GeneratedToken:
    """A token without its probabilities too, from which a model could guess it again."""
    return replace(token, id=None, text=text, logprob=None, entropy=None, alternatives=[])


def _parse(parse: Parse, blanker: Blanker) -> Parse:
    parse = replace(parse, findings=_findings(parse.findings, blanker))
    if parse.served is not None:
        parse = replace(parse, served=_served(parse.served, blanker))
    text = blanker.text(parse.text, keep_length=True)
    message = _model(parse.message, blanker)
    if text == parse.text and message == parse.message:
        return parse
    deltas = iter(_deltas(parse.deltas, blanker))
    steps = []
    for step in parse.steps:
        own_deltas = [next(deltas) for _ in step.deltas]
        steps.append(replace(_step(step, text, parse.text), deltas=own_deltas))
    return replace(parse, text=text, message=message, steps=steps)


def _served(served: ServedComparison, blanker: Blanker) -> ServedComparison:
    """A change may hold only a part of a key, so beside one the changes keep only their places."""
    blanked = replace(
        served,
        raw=blanker.text(served.raw, keep_length=True),
        expected=_model(served.expected, blanker),
        received=_model(served.received, blanker),
    )
    if blanked == served:
        return served
    changes = [
        replace(
            change, wrote=blanked.raw[change.start : change.end], got=BLANK if change.got else ""
        )
        for change in served.changes
    ]
    return replace(blanked, changes=changes)


def _step(step: Step, blanked_output: str, output: str) -> Step:
    end = step.start + len(step.text)
    if _is_changed(blanked_output, output, step.start, end):
        step = replace(step, text=blanked_output[step.start : end], token_ids=None)
    held = blanked_output[max(0, end - len(step.held)) : end]
    return replace(step, held=held)


def _deltas(deltas: list[Delta], blanker: Blanker) -> list[Delta]:
    """The deltas, without a key that is spread over several of them."""
    values = [delta.model_dump() for delta in deltas]
    functions: list[Json] = []
    for value in values:
        functions += [call["function"] for call in value.get("tool_calls", ())]
    for owners, name in ((values, "content"), (values, "reasoning"), (functions, "arguments")):
        writers = [owner for owner in owners if name in owner]
        pieces = blanker.pieces([owner[name] for owner in writers])
        for owner, piece in zip(writers, pieces, strict=True):
            owner[name] = piece
    return [Delta.model_validate(value) for value in values]


def _response(response: ChatCompletion | None, blanker: Blanker) -> ChatCompletion | None:
    """The response. A choice that repeats a key loses its logprobs, which spell it."""
    if response is None:
        return None
    choices = []
    for choice in response.choices:
        message = _model(choice.message, blanker)
        if message != choice.message or _spells_key(choice.logprobs, blanker):
            choice = choice.model_copy(update={"message": message, "logprobs": None})
        choices.append(choice)
    return response.model_copy(update={"choices": choices})


def _spells_key(logprobs: Logprobs | None, blanker: Blanker) -> bool:
    tokens = (logprobs and logprobs.content) or []
    texts = [other.token for token in tokens for other in token.top_logprobs]
    texts.append("".join(token.token for token in tokens))
    return any(_holds_key(text, blanker) for text in texts)


def _model(model: Model, blanker: Blanker) -> Model:
    return model.model_validate(blanker.json(model.model_dump(), keep_length=True))
