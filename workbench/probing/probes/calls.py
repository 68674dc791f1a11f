"""Whether the model's calls arrive as calls, and whether `tool_choice` is obeyed."""

from workbench.core.finding import Finding
from workbench.core.text import listing, quote
from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.blame import model_failed, require_faithful
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    adopted,
    failed,
    first_sentence,
    passed,
    server_fault,
    skipped,
)

_CALL_TOKENS = 96
_LEAST_TOOL_TOKENS = 40  # No template describes the two tools in fewer.

# What these engines ignore however they are set up, and what a client can do in its place.
_UNSUPPORTED_CHOICES = {
    ("llama.cpp", "named"): "Offer only that tool, with tool_choice 'required'.",
    ("ollama", "none"): "Leave the tools out of the request.",
    ("ollama", "required"): "Ask for the call in the prompt, or use response_format.",
    ("ollama", "named"): "Offer only that tool, and ask for the call in the prompt.",
}


def is_parsed(request: Json, wanted: int, exam: ServerExam) -> ProbeVerdict:
    """The calls that the model writes arrive as `tool_calls`, with their names and arguments."""
    reply = ask_with_tools(exam, request)
    require_faithful(exam, reply)
    calls = reply.message.tool_calls
    if not calls:
        return model_failed(exam, reply, "wrote no readable call")
    faults = [finding for finding in reply.errors if finding.code != "wrong-finish-reason"]
    if faults and (reply.output is not None or reply.is_cut):
        return model_failed(exam, reply, "wrote a faulty call")
    if faults:  # Only the raw output could say whose they are.
        return failed(first_sentence(faults[0]), reply).because(map(adopted, faults))
    if len(calls) < wanted:
        return model_failed(exam, reply, "wrote only one call")
    arrived = listing([f"{call.function.name}({call.function.arguments})" for call in calls])
    return passed(f"{arrived[:200]} arrived.", reply)


def answers_after_call(exam: ServerExam) -> ProbeVerdict:
    """A conversation goes on after a tool's result."""
    reply = ask_with_tools(exam, questions.after_call(exam.capabilities))
    require_faithful(exam, reply)
    if not reply.content.strip():
        return model_failed(exam, reply, "wrote no answer after the tool's result")
    return passed(f"It answered {quote(reply.content, 40)}.", reply)


def obeys_none(exam: ServerExam) -> ProbeVerdict:
    """With `tool_choice: "none"`, a question that would get a call gets none."""
    reply = ask_with_tools(exam, {**questions.ONE_CALL, "tool_choice": "none"})
    if reply.message.tool_calls:
        return _ignored(exam, reply, "none", "a call arrived")
    free = ask_with_tools(exam, questions.ONE_CALL)
    if not free.message.tool_calls:
        return skipped("No call arrived, but none does without tool_choice either.", free, reply)
    if reply.unparsed.tool_calls:
        return passed("No call arrived. The model wrote one anyway, which came as content.", reply)
    return passed("No call arrived.", reply)


def obeys_required(exam: ServerExam) -> ProbeVerdict:
    """With `tool_choice: "required"`, even a greeting gets a call."""
    reply = ask_with_tools(exam, {**questions.NO_CALL, "tool_choice": "required"})
    if reply.message.tool_calls:
        return passed(f"A greeting got a call to {_names(reply)}.", reply)
    return _without_forced_call(exam, reply, "required")


def obeys_named(exam: ServerExam) -> ProbeVerdict:
    """The tool that `tool_choice` names is called, though the question asks for another."""
    name = questions.TIME_TOOL["function"]["name"]
    choice = {"type": "function", "function": {"name": name}}
    reply = ask_with_tools(exam, {**questions.ONE_CALL, "tool_choice": choice})
    if not reply.message.tool_calls:
        return _without_forced_call(exam, reply, "named")
    if _names(reply) != name:
        return _ignored(exam, reply, "named", f"{_names(reply)} was called")
    return passed(f"{name} was called, though the question asks for another tool.", reply)


def ask_with_tools(exam: ServerExam, request: Json) -> ProbeReply:
    """The answer to a request with tools. The probe is skipped if the template has none."""
    if not exam.writes_tools and exam.reference is not None:
        raise EarlyVerdict(skipped("The model's own template does not write tools."))
    if not exam.writes_tools:
        raise _untold("The server's template does not write tools")
    reply = exam.ask(request, _CALL_TOKENS)
    plain = exam.plain_reply().prompt_tokens
    is_unseen = exam.template is None and "tool_choice" not in request
    if is_unseen and plain and 0 < (reply.prompt_tokens or 0) < plain + _LEAST_TOOL_TOKENS:
        raise _untold(f"A prompt with two tools has only {reply.prompt_tokens} tokens", reply)
    return reply


def _untold(seen: str, *replies: ProbeReply) -> EarlyVerdict:
    message = (
        f"{seen}, so the model never learns of them. If it was trained to call tools, the server "
        "has another model's template. A reference model would tell."
    )
    finding = Finding("dropped-tools", "warning", message, subject="tools")
    return EarlyVerdict(skipped(f"{seen}.", *replies).because([finding]))


def _without_forced_call(exam: ServerExam, reply: ProbeReply, kind: str) -> ProbeVerdict:
    require_faithful(exam, reply)
    if reply.is_cut:  # A grammar may allow text before the call, and hold back only the end.
        return model_failed(exam, reply, "did not get to the end of a call")
    return _ignored(exam, reply, kind, "the answer ended without a call")


def _ignored(exam: ServerExam, reply: ProbeReply, kind: str, what: str) -> ProbeVerdict:
    choice = "names a tool" if kind == "named" else f"is '{kind}'"
    seen = f"tool_choice {choice}, but {what}."
    engine = exam.server.engine.name
    instead = _UNSUPPORTED_CHOICES.get((engine or "", kind))
    if instead is None:
        finding = server_fault("ignored-tool-choice", f"{seen} It is not enforced.", kind)
        return failed(seen, reply).because([finding], "constraint")
    message = f"{seen} {engine} does not support that value, and no setting changes it. {instead}"
    finding = server_fault("ignored-tool-choice", message, kind, "warning")
    return skipped(f"{engine} does not support it: {what}.", reply).because([finding])


def _names(reply: ProbeReply) -> str:
    return listing(list(dict.fromkeys(call.function.name for call in reply.message.tool_calls)))
