"""Whether reasoning arrives apart from the answer, and can be turned on and off."""

from dataclasses import replace

from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.examination import THINKING_TOKENS, ServerExam
from workbench.probing.probes.blame import require_faithful
from workbench.probing.probes.prompts import compared, equals_reference
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    failed,
    passed,
    server_fault,
    skipped,
)

_SWITCHES = ("enable_thinking", "thinking")
_OFF_TOKENS = 48


def is_separated(exam: ServerExam) -> ProbeVerdict:
    """What the model thinks arrives as reasoning, and not in the content."""
    reply = ask_to_think(exam)
    require_faithful(exam, reply)
    if reply.message.reasoning and not reply.unparsed.reasoning:
        return passed("The reasoning arrived apart from the answer.", reply)
    if not reply.unparsed.reasoning:
        return skipped("The server does not send the model's reasoning.", reply)
    seen = "The model's reasoning arrived as content."
    message = f"{seen} The server's reasoning parser is off, or is another model's."
    return failed(seen, reply).because(
        [server_fault("misplaced-text", message)], "reasoning-parser"
    )


def switch_works(exam: ServerExam) -> ProbeVerdict:
    """The template's switch reaches the template, and an answer without thinking is content."""
    if not _switches(exam):
        return skipped("The template has no variable that turns thinking on and off.")
    on, off = (_switched(exam, is_on) for is_on in (True, False))
    (with_on, shown_on), (with_off, shown_off) = (compared(exam, request) for request in (on, off))
    is_shown = with_on.actual.text is not None
    if is_shown and exam.template and with_on.actual.text == with_off.actual.text:
        verdict = _ignored("The prompt is the same with thinking on and off.")
        return replace(
            verdict,
            replies=[*shown_on.replies, *shown_off.replies],
            asked_also=[*shown_on.asked_also, *shown_off.asked_also],
        )
    if is_shown:
        for verdict in (equals_reference(request, exam) for request in (on, off)):
            if verdict.status == "failed":
                return verdict

    reply = exam.send(off, _OFF_TOKENS)
    require_faithful(exam, reply)
    if not reply.has_thought:
        if is_shown and exam.template:
            return passed("It changes the prompt, and with it off the model did not think.", reply)
        thinking = ask_to_think(exam)
        return passed("The model thought with it on, and not with it off.", thinking, reply)
    if exam.template is None:
        return skipped("The model thought anyway. Its template may have no switch.", reply)
    if is_shown:
        return skipped("It changes the prompt, but the model thought anyway.", reply)
    return _ignored("The model thought although thinking was turned off.", reply)


def ask_to_think(exam: ServerExam) -> ProbeReply:
    """An answer with reasoning. The probe is skipped if the model gives none."""
    can = exam.capabilities
    may_think = can is None or can.reasoning or _switches(exam)
    if not may_think and not exam.ask(questions.CAPITAL).has_thought:
        raise EarlyVerdict(skipped("The model does not reason.", exam.ask(questions.CAPITAL)))
    request = _switched(exam, True) if exam.template else questions.RIDDLE
    reply = exam.send(request, THINKING_TOKENS) if exam.template else exam.ask(request)
    if not reply.has_thought:
        raise EarlyVerdict(skipped("The model wrote no reasoning.", reply))
    return reply


def _switches(exam: ServerExam) -> list[str]:
    """The template's variables that turn thinking on and off, or else the usual ones."""
    if exam.capabilities is None:
        return list(_SWITCHES) if exam.ask(questions.CAPITAL).has_thought else []
    return [name for name in _SWITCHES if name in exam.capabilities.reasoning_switches]


def _switched(exam: ServerExam, is_on: bool) -> Json:
    settings = dict.fromkeys(_switches(exam), is_on)
    return {**questions.RIDDLE, "chat_template_kwargs": settings} if settings else questions.RIDDLE


def _ignored(seen: str, *replies: ProbeReply) -> ProbeVerdict:
    message = (
        f"{seen} The server, or a gateway before it, drops chat_template_kwargs, or its template "
        "is not the model's. Use the server's own field for thinking, if it has one."
    )
    finding = server_fault("ignored-field", message, "chat_template_kwargs")
    return failed(seen, *replies).because([finding])
