"""Whether what went wrong in an answer is the server's doing, or the model's."""

from dataclasses import replace

from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.probing.advice import Remedy
from workbench.probing.examination import ServerExam
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    adopted,
    failed,
    first_sentence,
    server_fault,
    skipped,
)

# These break the protocol, whatever the model wrote.
_ALWAYS_THE_SERVERS = ("broken-stream", "invalid-delta", "server-error")
_LEFT_IN_CONTENT = ("marker-leak", "call-in-content")
# These have probes of their own.
_PROBED_APART = ("ignored-tool-choice", "wrong-finish-reason")


def require_faithful(exam: ServerExam, reply: ProbeReply) -> None:
    """Fail the probe if the server did not pass on what the model wrote, each part in its field."""
    faults = [finding for finding in reply.errors if _is_the_servers(finding, reply)]
    faults = faults or _losses(reply)
    if not faults:
        return
    if exam.overrun_in(reply):
        raise EarlyVerdict(skipped("The model ran on past its turn: see stop-token.", reply))
    if reply.unparsed.tool_calls and not exam.has_got_a_call:
        faults = [
            _parser_off(fault, reply) if fault.code in _LEFT_IN_CONTENT else fault
            for fault in faults
        ]
    verdict = failed(first_sentence(faults[0]), reply)
    raise EarlyVerdict(verdict.because(map(adopted, faults), *_remedies(exam, reply)))


def _is_the_servers(finding: Finding, reply: ProbeReply) -> bool:
    if finding.code in _PROBED_APART:
        return False
    if finding.code in _LEFT_IN_CONTENT and reply.has_malformed_call:
        return False  # A server rightly sends a call that it can't read as content.
    return finding.blame == "server" or finding.code in _ALWAYS_THE_SERVERS


def _losses(reply: ProbeReply) -> list[Finding]:
    """The finding if what the model wrote rightly arrived in no field."""
    if reply.written is None or reply.is_cut or reply.has_malformed_call:
        return []
    written = reply.written.message
    got = reply.message
    if len(written.tool_calls) > len(got.tool_calls) + len(reply.unparsed.tool_calls):
        lost = f"a call to {written.tool_calls[-1].function.name}"
    elif (written.content or "").strip() and not (got.content or got.reasoning or got.tool_calls):
        lost = quote(written.content or "")
    else:
        return []
    message = (
        f"The model wrote {lost}, which never arrived. The server's parser is another model's, "
        "or it failed. Check its log."
    )
    return [server_fault("lost-output", message)]


def _parser_off(finding: Finding, reply: ProbeReply) -> Finding:
    """The finding for a well-formed call in content, from a server that has parsed none."""
    message = (
        f"{first_sentence(finding)} The format {reply.format.name} reads it, so the model wrote it "
        "rightly. The server's tool parser is off, or is another model's."
    )
    return replace(finding, message=message)


def _remedies(exam: ServerExam, reply: ProbeReply) -> list[Remedy]:
    remedies: list[Remedy] = []
    if reply.unparsed.reasoning or (reply.message.reasoning and not reply.content.strip()):
        remedies.append("reasoning-parser")
    has_written_calls = reply.written and reply.written.message.tool_calls
    is_unparsed = reply.unparsed.tool_calls or (has_written_calls and not reply.message.tool_calls)
    if is_unparsed and "tools" in reply.body:
        remedies.append("tool-parser")
    if any(token in reply.content for token in exam.stop_tokens):
        remedies.append("special-tokens")
    return remedies


def model_failed(exam: ServerExam, reply: ProbeReply, what: str) -> ProbeVerdict:
    """The verdict on an answer that lacks what a probe needs. `what` is as in "wrote no call"."""
    if reply.is_cut:
        limit = reply.body["max_tokens"]
        return skipped(f"Not tried: in {limit:,} tokens, the model {what}.", reply)
    if reply.output is None:
        reason = f"The model {what}, or the server lost it. The server shows no raw output to tell."
        return skipped(reason, reply)
    wrote = quote(reply.output.text)
    verdict = skipped(f"Not tried: the model {what}. Its raw output is {wrote}.", reply)
    comparison = exam.compare(reply)
    if any(finding.severity != "info" for finding in comparison.findings):
        return skipped(f"Not tried: the model {what}, and its prompt is wrong.", reply)
    is_proven = exam.reference is not None and comparison.why_unchecked is None
    doubt = "" if is_proven else ", unless the server's template is not its own"
    message = (
        f"The model {what}: its raw output is {wrote}. The server passed that on faithfully, so "
        f"this is a limit of the model{doubt}. Probes that it can't answer are skipped."
    )
    finding = Finding("weak-model", "info", message, "generation", blame="model", subject="model")
    return verdict.because([finding])
