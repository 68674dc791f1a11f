"""What is missing from a server's answer, going by its finish reason, its usage and the request."""

import re
from collections.abc import Iterator
from itertools import pairwise

from workbench.core.codes import Blame
from workbench.core.finding import Severity
from workbench.core.text import count, quote
from workbench.parsing.served.advice import reasoning_parser_flags
from workbench.parsing.served.early_stop import stop_at_ordinary_token
from workbench.parsing.served.received import Received
from workbench.parsing.served.structure_checks import check_response_format
from workbench.parsing.served.symptom import ASK_FOR_RAW, REPORT, Symptom
from workbench.parsing.served.token_limit import MAX_TOKENS

# No vocabulary needs more than a token for each of these, nor for a space before it.
_AT_MOST_A_TOKEN = re.compile(rb" ?[a-z]{1,2}| ?[^a-z]")
_MARKUP_TOKENS = 16  # What a stop token and the markers around reasoning may take.
_LEAST_GROWING_DELTAS = 4
_PLAIN_ENDS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")


def check_ending(answer: Received) -> Iterator[Symptom]:
    """The symptom of a finish reason that is missing, or that does not fit the message."""
    reason = answer.choice.finish_reason
    has_calls = bool(answer.message.tool_calls)
    request = answer.context.request
    has_errors = any(problem.severity == "error" for problem in answer.stream.problems.values())
    if reason is None and not has_errors:
        yield _no_finish_reason(answer)
    elif reason == "content_filter":
        yield _filtered(answer)
    elif reason == "tool_calls" and not has_calls:
        seen = "finish_reason is 'tool_calls', but no call arrived."
        causes = "The server's parser lost it."
        yield Symptom("wrong-finish-reason", "error", seen, causes, "ending", reason, "server")
    elif reason == "stop" and has_calls and not (request and request.named_tool):
        seen = "Calls arrived, but finish_reason is 'stop'."
        causes = (
            "Clients that wait for 'tool_calls' will not run them. That is right only when "
            "tool_choice names a tool."
        )
        blame: Blame | None = None if request is None else "server"
        yield _of_ending("wrong-finish-reason", "warning", seen, causes, blame)
    yield from _check_growing_deltas(answer)


def check_omissions(answer: Received) -> Iterator[Symptom]:
    """The symptom of an answer that is missing or in the wrong field, where no marker shows it."""
    reason = answer.choice.finish_reason
    is_ended = reason in _PLAIN_ENDS or answer.is_cut or (not reason and answer.generated_tokens)
    if not is_ended or answer.choice.is_refusal or answer.choice.has_media:
        yield from _check_tool_choice(answer)
        return
    symptom = None
    if not answer.message.tool_calls and not answer.content.strip():
        symptom = _only_reasoning(answer) if answer.reasoning.strip() else _nothing(answer)
    elif answer.context.thinking and answer.content.strip() and not answer.reasoning.strip():
        symptom = _reasoning_as_answer(answer)
    elif answer.is_cut and answer.context.asks_for_thinking and not answer.parsed_parts:
        symptom = _maybe_reasoning_as_answer(answer)
    elif not answer.message.tool_calls:
        symptom = _fewer_tokens_than_counted(answer) or check_response_format(answer)
    if symptom is not None:
        yield symptom
    else:
        yield from _check_tool_choice(answer)


def check_early_end(answer: Received, others: list[Symptom]) -> Iterator[Symptom]:
    """The symptom of an end that the request did not ask for, unless another has its cause."""
    said = " ".join(symptom.causes for symptom in others)
    limit = answer.limit
    if answer.is_cut:
        if limit is not MAX_TOKENS and limit.advice not in said:
            seen = f"{limit.title} cut the answer short."
            yield _of_ending("early-stop", "warning", seen, limit.advice, limit.blame)
    elif (stop := stop_at_ordinary_token(answer)) and stop.causes not in said:
        seen = "The model had not ended its turn."
        yield _of_ending("early-stop", "warning", seen, stop.causes, stop.blame)


def _filtered(answer: Received) -> Symptom:
    has_answer = bool(answer.content.strip() or answer.message.tool_calls)
    outcome = "the answer may not be whole" if has_answer else "no answer arrived"
    seen = f"finish_reason is 'content_filter', and {outcome}."
    causes = "A filter of the server or of a gateway held it back. Check that filter's settings."
    return _of_ending("lost-output", "warning" if has_answer else "error", seen, causes)


def _no_finish_reason(answer: Received) -> Symptom:
    if answer.stream.is_closed:
        seen = "The answer is whole, but has no finish_reason."
        causes = "The server left it out, or failed and said nothing. Check its log."
    else:
        seen = "The stream ends with no finish_reason, so it, or its capture, was cut off."
        causes = "Retry it."
    return _of_ending("broken-stream", "error", seen, causes, None)


def _nothing(answer: Received) -> Symptom | None:
    tokens = answer.generated_tokens
    if answer.stream.problems or answer.stream.is_excerpt:
        return None
    if answer.is_cut and answer.may_hide_reasoning:
        seen = f"{answer.limit.title} was spent on reasoning, which the server does not send."
        return _of_ending("unclosed-reasoning", "warning", seen, answer.limit.advice, None)
    if tokens is not None and tokens <= 2 + len(answer.content):
        if answer.is_cut:
            return None
        seen = "The answer is empty, as the model stopped at once."
        causes = "Check the prompt's end, and the stop strings."
        return _of_ending("empty-stream", "warning", seen, causes, None)
    if stop := _stop_string_of_length(tokens, answer):
        seen = f"The answer is empty, and may have been only the stop string {quote(stop)}."
        return _of_ending("empty-stream", "warning", seen, "Try the request without it.", None)
    if tokens is None:
        seen = "The answer is empty."
        causes = (
            "Either the model stopped at once, or the server's parser swallowed what it wrote. "
            "The usage tells which: ask for it with stream_options.include_usage."
        )
        return Symptom("empty-stream", "warning", seen, causes, "content", "nothing")
    seen = f"{count(tokens, 'token')} were generated and never arrived: no delta holds any text."
    if answer.is_cut:
        causes = (
            f"{answer.limit.title} was reached while the server's parser held back a call or "
            f"reasoning, or the model wrote only special tokens. {answer.limit.advice} "
            f"{ASK_FOR_RAW}"
        )
        return Symptom("lost-output", "error", seen, causes, "content", "nothing")
    causes = (
        "Most likely the server's parser took them for a call, could not read it or did not know "
        f"its name, and dropped it. Or the model wrote only special tokens. {ASK_FOR_RAW}"
    )
    return Symptom("lost-output", "error", seen, causes, "content", "nothing", "server")


def _stop_string_of_length(tokens: int | None, answer: Received) -> str | None:
    """A stop string that may have taken all the tokens."""
    if tokens is None or answer.is_cut:
        return None
    return next((stop for stop in answer.stop_strings if tokens <= len(stop.encode()) + 1), None)


def _only_reasoning(answer: Received) -> Symptom:
    if answer.is_cut:
        seen = f"{answer.limit.title} was reached during reasoning, so no answer came."
        return _of_ending("unclosed-reasoning", "warning", seen, answer.limit.advice, None)
    seen = "Only reasoning arrived, and then 'stop'."
    if answer.context.thinking is False:
        causes = (
            "Thinking is off, so this is the answer: the server's reasoning parser took it for "
            "reasoning, as it saw no closing marker. Use a parser that honours the switch."
        )
        return Symptom("misplaced-text", "error", seen, causes, "reasoning", "answer", "server", 0)
    causes = (
        "The answer's tokens were generated and never arrived, or were never set apart: the "
        "server's parser swallowed a call, or it saw no marker that closes reasoning and so took "
        f"the answer for reasoning. Or else the model stopped without answering. {ASK_FOR_RAW}"
    )
    missing = _missing_tokens(answer)
    if missing:
        seen += f" At least {count(missing, 'token')} were generated and never arrived."
        causes = f"Most likely the server's parser swallowed a call. {ASK_FOR_RAW}"
    blame: Blame | None = "server" if missing else None
    return Symptom("lost-output", "error", seen, causes, "content", "only reasoning", blame)


def _reasoning_as_answer(answer: Received) -> Symptom | None:
    if answer.may_hide_reasoning:
        return None
    flags = reasoning_parser_flags(answer.context.format)
    if answer.is_cut:
        seen = (
            "Reasoning was sent as the answer: the prompt opens a think block, and "
            f"{answer.limit.name} was reached before anything closed it."
        )
        causes = (
            "The server's reasoning parser is off, or takes an unclosed block for content: "
            f"{flags}. {answer.limit.advice}"
        )
        return Symptom("misplaced-text", "error", seen, causes, "content", "thought", "server", 0)
    if answer.content.startswith("\n") or answer.message.tool_calls:
        return None  # That is what follows a block which the model closed at once.
    seen = "The prompt opens a think block, but only content arrived, so it may be reasoning."
    causes = (
        "Either the model closed the block at once or never, or the server stripped the closing "
        f"marker and has no reasoning parser on ({flags}). {ASK_FOR_RAW}"
    )
    return Symptom("misplaced-text", "warning", seen, causes, "content", "thought", None, 0)


def _maybe_reasoning_as_answer(answer: Received) -> Symptom | None:
    if answer.may_hide_reasoning:
        return None
    seen = (
        "The request turns thinking on, but only content arrived until "
        f"{answer.limit.name} was reached."
    )
    causes = (
        "If the prompt opens a think block, reasoning was sent as the answer: the server's "
        "reasoning parser is off, or takes an unclosed block for content "
        f"({reasoning_parser_flags(answer.context.format)}). {answer.limit.advice} Then see "
        "whether a closing marker comes."
    )
    return Symptom("misplaced-text", "warning", seen, causes, "content", "thought", None, 0, True)


def _fewer_tokens_than_counted(answer: Received) -> Symptom | None:
    missing = _missing_tokens(answer)
    if not missing or not answer.context.schemas or answer.may_hide_reasoning:
        return None
    if answer.stream.hides_output:
        return None
    seen = f"At least {count(missing, 'token')} were generated and never arrived."
    causes = f"The server's parser swallowed a call, or the server hides reasoning. {ASK_FOR_RAW}"
    if answer.is_cut:
        causes = (
            f"{answer.limit.title} was reached while the server held them back. "
            f"{answer.limit.advice} {ASK_FOR_RAW}"
        )
    return Symptom("lost-output", "warning", seen, causes, "content", "a part")


def _missing_tokens(answer: Received) -> int:
    """How many of the counted tokens can't be in the text that came. Dots may mark an excerpt."""
    text = answer.reasoning + answer.content
    if answer.generated_tokens is None or answer.stream.is_excerpt or "..." in text or "…" in text:
        return 0
    pieces = len(_AT_MOST_A_TOKEN.findall(text.encode(errors="replace")))
    arrived = max(pieces, len(answer.choice.deltas))
    missing = answer.generated_tokens - arrived
    return missing if missing > _MARKUP_TOKENS else 0


def _check_tool_choice(answer: Received) -> Iterator[Symptom]:
    request = answer.context.request
    if request is None or answer.is_cut:
        return
    names = [call.function.name for call in answer.message.tool_calls]
    strangers = [name for name in names if request.named_tool not in (None, name)]
    if answer.context.forces_call and not names and answer.choice.finish_reason == "stop":
        seen = "tool_choice demands a call, but none arrived."
    elif strangers:
        seen = f"tool_choice names {request.named_tool}, but {quote(strangers[0])} was called."
    elif request.tool_choice == "none" and names:
        seen = "tool_choice is 'none', but a call arrived."
    else:
        return
    causes = "The server does not enforce it. Check that it supports this value for this model."
    yield _of_ending("ignored-tool-choice", "error", seen, causes)


def _check_growing_deltas(answer: Received) -> Iterator[Symptom]:
    texts = [delta.content for delta in answer.choice.deltas if delta.content]
    if len(texts) < _LEAST_GROWING_DELTAS or len(set(texts[-1])) == 1:  # That may be a rule.
        return
    if all(later.startswith(text) and later != text for text, later in pairwise(texts)):
        seen = "Each delta repeats all the content before it, so clients show it many times."
        yield _of_ending("invalid-delta", "error", seen, REPORT)


def _of_ending(
    code: str, severity: Severity, seen: str, causes: str, blame: Blame | None = "server"
) -> Symptom:
    """A symptom of the answer as a whole, to which the raw output adds nothing."""
    return Symptom(code, severity, seen, causes, "ending", seen, blame, is_settled=True)
