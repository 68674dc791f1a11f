"""Whether the token counts and the finish reasons are right."""

from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.calls import ask_with_tools
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

_CUT_TOKENS = 4
_REPORT = "Report it to the server's makers."


def is_counted(exam: ServerExam) -> ProbeVerdict:
    return _counts(exam.send(questions.COUNTING, _CUT_TOKENS), "An answer")


def is_counted_in_stream(exam: ServerExam) -> ProbeVerdict:
    """A stream ends with the usage that the whole answer has."""
    whole = exam.send(questions.COUNTING, _CUT_TOKENS)
    stream = exam.send(questions.streamed(questions.COUNTING), _CUT_TOKENS)
    verdict = _counts(stream, "A stream with stream_options.include_usage")
    if verdict.status == "passed" and whole.prompt_tokens not in (None, stream.prompt_tokens):
        seen = (
            f"One prompt has {stream.prompt_tokens} tokens when streamed, and "
            f"{whole.prompt_tokens} when not."
        )
        return _miscounted(seen, whole, stream)
    return verdict


def finishes_with_stop(exam: ServerExam) -> ProbeVerdict:
    reply = exam.ask(questions.CAPITAL)
    is_known_to_have_stopped = reply.output is not None and reply.output.stop_token is not None
    is_well_short = 0 < (reply.generated_tokens or 0) < reply.body["max_tokens"] / 2
    if reply.is_cut and not is_known_to_have_stopped and not is_well_short:
        return skipped("The model did not end its answer.", reply)
    return _finishes_with("stop", "An answer that ended by itself", reply)


def finishes_with_length(exam: ServerExam) -> ProbeVerdict:
    """`max_tokens` is obeyed, and the finish reason says so."""
    reply = exam.send(questions.COUNTING, _CUT_TOKENS)
    if (reply.generated_tokens or 0) > _CUT_TOKENS + 1 and len(reply.content.split()) > _CUT_TOKENS:
        seen = f"max_tokens is {_CUT_TOKENS}, but {reply.generated_tokens} tokens were generated."
        finding = server_fault("ignored-field", f"{seen} Check any gateway.", "max_tokens")
        return failed(seen, reply).because([finding])
    longer = exam.ask(questions.COUNTING)  # This fails if the server has a lower limit of its own.
    has_more_to_say = len(longer.content.strip()) > len(reply.content.strip())
    if reply.finish_reason != "length" and not has_more_to_say:
        return skipped("The model ended its answer before the limit.", reply)
    return _finishes_with("length", "An answer that max_tokens cut", reply)


def finishes_with_calls(exam: ServerExam) -> ProbeVerdict:
    reply = ask_with_tools(exam, questions.ONE_CALL)
    if not reply.message.tool_calls or reply.is_cut:
        return skipped("No answer ended with a call.", reply)
    return _finishes_with("tool_calls", "An answer with a call", reply)


def _finishes_with(wanted: str, subject: str, reply: ProbeReply) -> ProbeVerdict:
    if reply.finish_reason == wanted:
        return passed(f"{subject} has finish_reason {wanted!r}.", reply)
    seen = f"{subject} has finish_reason {reply.finish_reason!r}, not {wanted!r}."
    message = f"{seen} Clients go by it to run calls and to notice cut answers. {_REPORT}"
    return failed(seen, reply).because([server_fault("wrong-finish-reason", message, wanted)])


def _counts(reply: ProbeReply, subject: str) -> ProbeVerdict:
    prompt = reply.prompt_tokens
    generated = reply.generated_tokens
    if not prompt or not generated:
        seen = f"{subject} has no token counts."
        finding = server_fault("missing-usage", f"{seen} Turn the server's usage reports on.")
        return failed(seen, reply).because([finding])
    total = reply.answer.exchange.counted("total_tokens")
    reasoning = reply.answer.exchange.first(
        "usage", "completion_tokens_details", "reasoning_tokens"
    )
    if total is None or total - prompt - generated not in (0, reasoning):
        return _miscounted(f"total_tokens is {total}, and not {prompt} + {generated}.", reply)
    listed = len(reply.answer.engine.tokens_in(reply.answer.exchange)[0].get(0, []))
    if listed > generated + 1:
        seen = f"completion_tokens is {generated}, but the answer lists {listed} tokens."
        return _miscounted(seen, reply)
    return passed(f"It counts {prompt} + {generated} = {total} tokens.", reply)


def _miscounted(seen: str, *replies: ProbeReply) -> ProbeVerdict:
    return failed(seen, *replies).because([server_fault("wrong-usage", f"{seen} {_REPORT}")])
