"""Answers that the server refused or ended before the model was done, and the setting at fault."""

import re

from workbench.core.finding import Finding
from workbench.core.text import count, quote
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.exchange import text_at
from workbench.parsing.served.context import looks_special
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import ProbeVerdict, failed, server_fault

_ENOUGH_CONTEXT = 2048  # For the tools, and for a model's reasoning.
_SHOWN_CHARS = 30
_CONTEXT_SLACK = 2  # Engines differ in whether the last token needs a place.
_ABOUT_CONTEXT = re.compile(
    r"(exceed|maximum|longer|too (long|large)).{0,80}(context.(size|length|window)|model.len)"
    r"|(prompt|input) is too long",
    re.IGNORECASE,
)


def is_about_context(refusal: Finding) -> bool:
    """Whether a server's error says that the request does not fit its context."""
    return bool(_ABOUT_CONTEXT.search(refusal.message))


def has_filled(reply: ProbeReply, context_length: int | None) -> bool:
    """Whether the prompt and the output together are as long as the context."""
    used = (reply.prompt_tokens or 0) + (reply.generated_tokens or 0)
    return context_length is not None and used >= context_length - _CONTEXT_SLACK


def small_context(seen: str, reply: ProbeReply, context_length: int | None) -> ProbeVerdict:
    """The failure of a probe for which the server has no room."""
    stated = f" It gives its length as {context_length:,}." if context_length else ""
    message = (
        f"The server's context is too small for a probe.{stated} {seen} Give each request at "
        f"least {_ENOUGH_CONTEXT:,} tokens, and enough for your longest conversation."
    )
    return failed(seen, reply).because([server_fault("context-length", message)], "context")


def shortfall(reply: ProbeReply) -> str:
    """What is seen of an answer that was cut before its `max_tokens`."""
    generated = count(reply.generated_tokens or 0, "token")
    return f"The answer was cut after {generated}, though max_tokens is {reply.body['max_tokens']}."


def capped(reply: ProbeReply) -> ProbeVerdict:
    """The failure of an answer that was cut at the same count as another prompt's."""
    seen = shortfall(reply)
    message = (
        f"{seen} Another prompt's answer was cut at the same count, so the server or a gateway "
        "has a limit of its own, which no request can raise."
    )
    finding = server_fault("early-stop", message, "max_tokens")
    return failed(seen, reply).because([finding], "output-cap")


def plain_stop(reply: ProbeReply, reference: ModelAssets | None) -> str | None:
    """The ordinary text at which the server ended an answer, though the request has no `stop`."""
    if "stop" in reply.body:
        return None
    # vLLM and SGLang name the stop string that matched.
    entries = [entry for _, _, entry in reply.answer.exchange.entries()]
    named = [text_at(entry, key) for entry in entries for key in ("stop_reason", "matched_stop")]
    token = reply.output.stop_token if reply.output else None
    # Gateways put another API's finish reason, such as end_turn, under the same key.
    if reply.answer.engine.name in ("vllm", "sglang"):
        token = next(filter(None, named), token)
    return token if token and is_ordinary(token, reference) else None


def is_ordinary(token: str, reference: ModelAssets | None) -> bool:
    """Whether a token is plain text, at which this model's turn can't end."""
    if not token or looks_special(token):
        return False
    if reference is None:
        return bool(token.strip())  # A few models do end a turn with a blank line.
    vocabulary = reference.vocabulary
    return token not in {vocabulary.token_text(token_id) for token_id in vocabulary.eos_ids}


def hidden_stop(
    reply: ProbeReply, plain: ProbeReply, reference: ModelAssets | None
) -> ProbeVerdict | None:
    """The failure of an answer that lacks the stop token, which the `plain` one lists.

    llama.cpp leaves the tokens of a stop string out of its list.
    """
    exchange = reply.answer.exchange
    lists_stop_token = plain.output is not None and plain.output.stop_token is not None
    if not lists_stop_token or "stop" in reply.body or reply.is_cut or exchange.is_streamed:
        return None
    tokens = reply.answer.engine.tokens_in(exchange)[0].get(0, [])
    texts = [(token.spelling or b"").decode(errors="replace") for token in tokens]
    if not 0 < len(texts) < (reply.generated_tokens or 0) or not is_ordinary(texts[-1], reference):
        return None
    seen = f"The answer ends after {quote(''.join(texts)[-_SHOWN_CHARS:])}, with no stop token."
    message = (
        f"{seen} Other answers list theirs, and the request has no stop string. So the server or "
        "a gateway adds one, which matches what comes next."
    )
    return failed(seen, reply).because([server_fault("early-stop", message)], "added-stop")


def stopped_early(reply: ProbeReply, token: str) -> ProbeVerdict:
    """The failure of an answer that ended at ordinary text."""
    seen = f"The server ended the answer at {quote(token)}, which is ordinary text."
    message = (
        f"{seen} The request has no stop string, so the server or a gateway adds one that ends "
        "so, or has it as a stop token. Every answer is cut there."
    )
    return failed(seen, reply).because([server_fault("early-stop", message)], "added-stop")


def wrong_eos(reply: ProbeReply, token: str, reference: ModelAssets | None) -> ProbeVerdict:
    """The failure of a server that gives ordinary text as its EOS token."""
    seen = f"The server's EOS token is {quote(token)}, which is ordinary text."
    message = f"{seen} Every answer is cut there."
    if reference is not None and (eos := reference.vocabulary.special_tokens.get("eos_token")):
        token_id = reference.vocabulary.added_ids.get(eos)
        message += f" The reference's is {eos}{'' if token_id is None else f' (id {token_id})'}."
    return failed(seen, reply).because([server_fault("early-stop", message)], "wrong-eos")
