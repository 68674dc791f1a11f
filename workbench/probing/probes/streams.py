"""Whether a streamed answer adds up to the whole one."""

import json

from workbench.core.text import differing_parts, quote
from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.blame import model_failed, require_faithful
from workbench.probing.probes.calls import ask_with_tools
from workbench.probing.probes.characters import require_intact
from workbench.probing.probes.reasoning import ask_to_think
from workbench.probing.reply import ProbeReply, read_json
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

_CONTEXT_CHARS = 12


def text(exam: ServerExam) -> ProbeVerdict:
    whole = exam.ask(questions.COUNTING)
    if not whole.content.strip():
        return model_failed(exam, whole, "wrote no answer")
    return _equals_whole(exam, whole)


def non_ascii(exam: ServerExam) -> ProbeVerdict:
    """Characters that take several tokens are not split, and none is changed."""
    whole = exam.ask(questions.NON_ASCII)
    require_intact(whole)
    if whole.content.isascii():
        require_faithful(exam, whole)
        return model_failed(exam, whole, "wrote only ASCII")
    return _equals_whole(exam, whole)


def calls(exam: ServerExam) -> ProbeVerdict:
    whole = ask_with_tools(exam, questions.TWO_CALLS)
    if not whole.message.tool_calls:
        require_faithful(exam, whole)
        return model_failed(exam, whole, "wrote no readable call")
    return _equals_whole(exam, whole)


def reasoning(exam: ServerExam) -> ProbeVerdict:
    return _equals_whole(exam, ask_to_think(exam))


def _equals_whole(exam: ServerExam, whole: ProbeReply) -> ProbeVerdict:
    stream = exam.send(questions.streamed(whole.request), whole.body["max_tokens"])
    if not stream.answer.exchange.is_streamed:
        message = "A request with `stream` got a whole answer, which streaming clients can't read."
        finding = server_fault("ignored-field", f"{message} Check any gateway.", "stream")
        return failed("The answer was not streamed.", stream).because([finding])
    if not stream.is_cut:  # Where a cut falls, each way of parsing holds back something else.
        require_faithful(exam, stream)
    field, difference = _difference(whole, stream)
    if not difference:
        return passed("The stream adds up to the whole answer.", whole, stream)
    if whole.is_cut and (whole.message.tool_calls or _is_start_of_other(whole, stream, field)):
        return skipped("Both answers were cut at max_tokens, so their ends differ.", whole, stream)
    is_same_output = _is_same_output(exam, whole, stream)
    if not is_same_output:
        return skipped("The model wrote something else the second time.", whole, stream)
    seen = f"The stream's {field} differs from the whole answer's: {difference}."
    evidence = "The raw outputs are the same"
    if stream.output is None or whole.output is None:
        evidence = "Each repeats itself at temperature 0"
    message = (
        f"{seen} {evidence}, so the server's streaming parser differs from its other one. Don't "
        "stream such requests, and report it to the server's makers."
    )
    return failed(seen, whole, stream).because([server_fault("stream-mismatch", message, field)])


def _is_same_output(exam: ServerExam, whole: ProbeReply, stream: ProbeReply) -> bool:
    """Whether the model wrote the same twice. Batching and caching can change a greedy output."""
    if whole.output is not None and stream.output is not None:
        return whole.output.text == stream.output.text
    counts = {whole.generated_tokens, stream.generated_tokens} - {None}
    if len(counts) > 1:
        return False
    return all(_fields(exam.repeat(reply)) == _fields(reply) for reply in (whole, stream))


def _fields(reply: ProbeReply) -> dict[str, str]:
    """An answer's parts, without the ids and the outer whitespace that may rightly differ."""
    calls = [
        f"{call.function.name}({_as_one_spelling(call.function.arguments)})"
        for call in reply.message.tool_calls
    ]
    return {
        "tool_calls": ", ".join(calls),
        "reasoning": (reply.message.reasoning or "").strip(),
        "content": reply.content.strip(),
        "finish_reason": reply.finish_reason or "",
    }


def _as_one_spelling(arguments: str) -> str:
    value = read_json(arguments)
    if value is None:
        return arguments
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _difference(whole: ProbeReply, stream: ProbeReply) -> tuple[str, str]:
    """The first field that differs, and how. Both are empty if none does."""
    streamed = _fields(stream)
    for field, wanted in _fields(whole).items():
        if streamed[field] != wanted:
            start = max(differing_parts(wanted, streamed[field])[0] - _CONTEXT_CHARS, 0)
            return field, f"{quote(streamed[field][start:])} in place of {quote(wanted[start:])}"
    return "", ""


def _is_start_of_other(whole: ProbeReply, stream: ProbeReply, field: str) -> bool:
    shorter, longer = sorted(_fields(reply)[field].rstrip("\ufffd") for reply in (whole, stream))
    return longer.startswith(shorter)
