"""Faults of the conversation itself. Where the template decides if one matters, a render tells."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice, pairwise
from operator import attrgetter

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.protocol.calls import CallPairing, PairedCall
from workbench.templates.chat import Chat, copy_of
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.inputs import items

_MOST_TRIALS = 8
_LINKS = ("tool_call_id", "name")
_BOOLEANS = {"true": True, "false": False}
# These mean true or false only as the value of a switch. Elsewhere they may be a level or a count.
_SWITCH_VALUES = {"1": True, "yes": True, "on": True, "0": False, "no": False, "off": False}
_SWITCH_PREFIXES = ("enable_", "add_", "use_", "preserve_", "keep_", "clear_", "is_")


def calls_and_results(evidence: Evidence) -> Iterator[Finding]:
    """Calls without results, results without calls, repeats, and results that change places."""
    if evidence.chat.is_plain and "tool" not in evidence.request.roles:
        return
    pairing = CallPairing(evidence.request.messages)
    wants_answer = evidence.chat.generation_prompt and evidence.request.asks_for_answer
    yield from pairing.findings(wants_answer=wants_answer)
    for first, second in islice(_crossed(pairing), _MOST_TRIALS):
        if _is_misleading(evidence, first, second):
            yield _out_of_order(evidence, first, second)
            return


def _crossed(pairing: CallPairing) -> Iterator[tuple[PairedCall, PairedCall]]:
    """Calls that were made together, where the second one's result comes first and differs."""
    answered = [call for call in pairing.calls if call.result is not None]
    for _, batch in groupby(answered, attrgetter("batch")):
        for first, second in pairwise(batch):
            if (first.result or 0) < (second.result or 0):
                continue
            one, other = (pairing.messages[call.result or 0] for call in (first, second))
            asked = {(call.name, call.canonical_arguments()) for call in (first, second)}
            if len(asked) > 1 and one.get("content") != other.get("content"):
                yield first, second


def _is_misleading(evidence: Evidence, first: PairedCall, second: PairedCall) -> bool:
    """Whether the prompt keeps the results crossed, and would be the same if they were not."""
    starts: dict[int | None, int] = {}
    for span in evidence.rendering.spans:
        for call in (first, second):
            if span.path and span.path.startswith(f"messages[{call.result}].content"):
                starts.setdefault(call.result, span.start)
    if len(starts) < 2 or starts[first.result] < starts[second.result]:
        return False
    messages = list(evidence.chat.messages)
    positions = {message._path: position for position, message in enumerate(messages)}
    one, other = (positions[f"messages[{call.result}]"] for call in (first, second))
    links = {
        position: {key: messages[position][key] for key in _LINKS if key in messages[position]}
        for position in (one, other)
    }
    messages[one] = copy_of(messages[one], links[other])
    messages[other] = copy_of(messages[other], links[one])
    swapped = replace(evidence.chat, messages=items(messages, "messages", None))
    return _text_of(swapped, evidence) == evidence.rendering.text


def _out_of_order(evidence: Evidence, first: PairedCall, second: PairedCall) -> Finding:
    path = f"messages[{second.result}]"
    return Finding(
        "results-out-of-order",
        "warning",
        f"{path} answers {second.path}, but comes before the result of {first.path}. The template "
        "writes nothing that ties these results to their calls, so the model can only go by their "
        "order. Send results in the order of their calls.",
        line=evidence.line_of_message(second.result or 0),
        path=path,
    )


def _text_of(chat: Chat, evidence: Evidence) -> str | None:
    try:
        return chat.render(evidence.program).text
    except WorkbenchError:
        return None


def mistyped_switches(evidence: Evidence) -> Iterator[Finding]:
    """Entries of `chat_template_kwargs` that mean true or false, but are strings or numbers."""
    chat = evidence.chat
    for name in evidence.request.variable_names:
        value = chat.variables.get(name)
        meant = _meant_boolean(name, value)
        if meant is None or _is_named_in(evidence.program.source, value):
            continue
        trial = replace(chat, variables={**chat.variables, name: meant})
        if name == "add_generation_prompt":
            trial = replace(trial, generation_prompt=meant)
        matters = _text_of(trial, evidence) not in (None, evidence.rendering.text)
        if matters or (isinstance(value, str) and _is_switch(name)):
            yield _mistyped(name, value, meant, matters=matters)


def _is_switch(name: str) -> bool:
    return name == "thinking" or name.startswith(_SWITCH_PREFIXES)


def _meant_boolean(name: str, value: object) -> bool | None:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    word = str.__str__(str(value)).strip().lower()
    if word in _SWITCH_VALUES and _is_switch(name):
        return _SWITCH_VALUES[word]
    return _BOOLEANS.get(word)


def _is_named_in(source: str, value: object) -> bool:
    """Whether the template has this very string, so that it may well expect it."""
    if not isinstance(value, str):
        return False
    return any(f"{mark}{str.__str__(value)}{mark}" in source for mark in "'\"")


def _mistyped(name: str, value: object, meant: bool, *, matters: bool) -> Finding:
    path = f"chat_template_kwargs.{name}"
    given = f"the string {quote(value)}" if isinstance(value, str) else f"the number {value}"
    boolean = str(meant).lower()
    effect = f"The template does not take it as {boolean}: the prompt is another one"
    if not matters:
        effect = "This prompt is the same either way, but other templates and servers misread it"
    message = f"{path} is {given}, not a boolean. {effect}. Send {boolean}, without quotes."
    return Finding("mistyped-switch", "warning" if matters else "info", message, path=path)
