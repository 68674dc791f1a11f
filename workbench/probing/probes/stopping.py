"""Whether the model answers, and stops where its turn ends."""

from dataclasses import replace

from workbench.core.text import count, quote
from workbench.core.values import Json
from workbench.generation.backend import Alternative
from workbench.probing import endings, questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.blame import model_failed, require_faithful
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

_RAN_ON = "It did not end any of three short answers."


def answers(exam: ServerExam) -> ProbeVerdict:
    """A plain question gets an answer, with no markup in it."""
    reply = exam.ask(questions.CAPITAL)
    require_faithful(exam, reply)
    if not reply.content.strip():
        return model_failed(exam, reply, "wrote no answer")
    return passed(f"It answered {quote(reply.content, 40)}.", reply)


def stops(exam: ServerExam) -> ProbeVerdict:
    """Generation ends where the model ends its turn. One short answer that does so is enough."""
    if endings.is_ordinary(exam.servers_eos, exam.reference):  # A short answer may not have it.
        return endings.wrong_eos(exam.plain_reply(), exam.servers_eos, exam.reference)
    has_seen_choices = False
    for question in questions.SHORT_QUESTIONS:
        reply = exam.ask(question)
        overrun = _overrun(exam, reply)
        if overrun is not None:
            return overrun
        if not reply.is_cut:
            token = reply.output.stop_token if reply.output else None
            how = f"at {quote(token)}" if token else "by itself"
            return passed(f"The model stopped {how}.", reply)
        reply, choices = _likeliest_tokens(exam, question, reply)
        has_seen_choices = bool(choices)
        suppressed = _suppressed_stop(exam, reply, choices)
        if suppressed is not None:
            return suppressed
    if not reply.words.strip():
        return model_failed(exam, reply, "never ended its reasoning")
    if has_seen_choices and exam.turn_ends:
        return skipped(f"{_RAN_ON} Its raw output shows that the model never tried to.", reply)
    message = (
        "The model did not end any of three short answers. Probably the token that ends a turn is "
        "no stop token on the server, or is suppressed; or else the model is too weak to stop. "
        "The server shows too little of the raw output to tell."
    )
    finding = replace(server_fault("missing-stop-token", message), blame=None)
    return failed(_RAN_ON, reply).because([finding], "stop-token")


def obeys_stop_string(exam: ServerExam) -> ProbeVerdict:
    """A `stop` string ends the answer, and is left out of it."""
    whole = exam.ask(questions.COUNTING)
    words = whole.words.split()
    if len(words) < 3:
        return model_failed(exam, whole, "wrote too little to stop in")
    stop = words[len(words) // 2]
    reply = exam.ask({**questions.COUNTING, "stop": [stop]})
    if stop in reply.content:
        message = (
            f"The stop string {quote(stop)} is in the answer, {quote(reply.content)}. The server "
            "ignores `stop`, or does not cut it off. Have the client cut the answer there."
        )
        return failed("The stop string is in the answer.", reply).because(
            [server_fault("ignored-field", message, "stop")]
        )
    if not whole.content.startswith(reply.content.rstrip()):
        return skipped("The model wrote something else the second time.", whole, reply)
    return passed(f"The answer ended before {quote(stop)}.", reply)


def _overrun(exam: ServerExam, reply: ProbeReply) -> ProbeVerdict | None:
    """The failure of an output that goes on after the end of its turn."""
    overrun = exam.overrun_in(reply)
    if overrun is None:
        return None
    marker, after = overrun
    reason = f"The model ended its turn with {marker}, and ran on with {quote(after, 40)}."
    token_id = exam.reference.vocabulary.added_ids.get(marker) if exam.reference else None
    named = marker if token_id is None else f"{marker} (id {token_id})"
    message = f"{reason} So {named} is no stop token on the server, or it ignores stop tokens."
    finding = server_fault("missing-stop-token", message)
    return failed(reason, reply).because([finding], "stop-token")


def _likeliest_tokens(
    exam: ServerExam, question: Json, reply: ProbeReply
) -> tuple[ProbeReply, list[Alternative]]:
    """An answer to the question, and the model's first choice for each token, if it is told."""
    if reply.output is not None and not any(token.alternatives for token in reply.output.tokens):
        revealing = {**question, "logprobs": True, "top_logprobs": 1}
        again = exam.attempt(revealing, reply.body["max_tokens"])
        reply = reply if again.output is None else again
    tokens = reply.output.tokens if reply.output else []
    return reply, [token.alternatives[0] for token in tokens if token.alternatives]


def _suppressed_stop(
    exam: ServerExam, reply: ProbeReply, choices: list[Alternative]
) -> ProbeVerdict | None:
    """The failure of an output in which the model's first choice was to stop."""
    for position, choice in enumerate(choices):
        text = choice.text
        if not text and choice.id is not None:  # llama.cpp spells a special token as nothing.
            text = exam.server.engine.detokenize(exam.connection, exam.model, [choice.id]) or ""
        if text in exam.stop_tokens:
            reason = (
                f"After {count(position, 'token')} the model's first choice was the stop token "
                f"{text}, but the server took another."
            )
            message = f"{reason} It suppresses the stop token, so every answer runs to its limit."
            finding = server_fault("missing-stop-token", message)
            return failed(reason, reply).because([finding], "suppressed-stop")
    return None
