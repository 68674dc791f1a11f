"""Parts of the request that never reach the prompt, or reach it out of order."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing
from workbench.media.parts import modality_of
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.checks.subject import Subject

_MESSAGE_KEYS = frozenset(
    ["role", "content", "name", "tool_calls", "tool_call_id", *REASONING_FIELDS]
)
_TEMPLATE_FIELDS = (
    "tools",
    "documents",
    "add_generation_prompt",
    "continue_final_message",
    "chat_template_kwargs",
)
_TYPO_RATIO = 0.8
_FIELDS: dict[str, tuple[Severity, str]] = {
    "text": (
        "error",
        "the template does not write it. Give content as a string, or use a template that reads parts",
    ),
    "beside-calls": (
        "warning",
        "the template leaves out content beside tool calls. Put it in a message of its own",
    ),
    "media": (
        "error",
        "the template writes no placeholder for it. Use a model that takes this modality",
    ),
    "calls": (
        "error",
        "the template does not write this call. Use a template that supports the calls you send",
    ),
    "name": (
        "warning",
        "the template writes the call's id in its place. Use ids such as functions.NAME:0",
    ),
    "arguments": (
        "error",
        "the template writes the call without them. Give arguments as an object",
    ),
    "reasoning": (
        "warning",
        "the template does not write it. To keep it, put it in content, in the model's markers",
    ),
    "old-reasoning": (
        "info",
        "the template writes no reasoning for earlier turns. Many models are trained so",
    ),
}


def dropped_messages(subject: Subject) -> Iterator[Finding]:
    messages = subject.request.messages
    last_user = max(
        (index for index, message in enumerate(messages) if message["role"] == "user"), default=-1
    )
    whole: dict[str, list[int]] = {}
    partly: dict[str, list[tuple[int, str]]] = {}
    for index, message in enumerate(messages):
        is_past = index < last_user or index < len(messages) - 1 or subject.chat.generation_prompt
        carried = list(_carried(subject, message, f"messages[{index}]", is_past))
        lost = [(kind, path) for kind, path, arrived in carried if not arrived]
        if lost and len(lost) == len(carried) and _is_whole_loss(subject, index, lost):
            whole.setdefault(message["role"], []).append(index)
        else:
            for kind, path in lost:
                partly.setdefault(kind, []).append((index, path))
    for role, indexes in whole.items():
        paths = [f"messages[{index}]" for index in indexes]
        fix = _fix(subject, indexes[0])
        text = f"The text of {listing(paths)} (role {role!r}) never reaches the prompt, and no error says so. {fix}."
        yield Finding(
            "dropped-message",
            "error",
            text,
            line=subject.line_of_message(indexes[0]),
            path=paths[0],
        )
    for kind, places in partly.items():
        severity, reason = _FIELDS[kind]
        text = f"{listing([path for _, path in places], 3)} never reaches the prompt: {reason}."
        yield Finding(
            "dropped-field",
            severity,
            text,
            line=subject.line_of_message(places[0][0]),
            path=places[0][1],
        )


def _fix(subject: Subject, index: int) -> str:
    message = subject.request.messages[index]
    if "messages" not in subject.program.source:
        return "The template never reads `messages`; if you gave a path or a model's id, use Template.load"
    forms = probe(subject.program).content.get(message["role"])
    if forms is None:
        return "Use the role system, user, assistant or tool"
    if forms == ["string"] and isinstance(message.get("content"), list):
        return "Give its content as a string"
    if forms == ["parts"] and isinstance(message.get("content"), str):
        return "Give its content as a list of parts"
    return (
        "Use the role system"
        if message["role"] == "developer"
        else "Move its text into a message that is kept"
    )


def _is_whole_loss(subject: Subject, index: int, lost: list[tuple[str, str]]) -> bool:
    if any(kind in ("text", "beside-calls") for kind, _ in lost):
        return True
    return any(kind == "calls" for kind, _ in lost) and all(
        span.message != index for span in subject.rendering.spans
    )


def _carried(
    subject: Subject, message: dict[str, Any], path: str, is_past: bool
) -> Iterator[tuple[str, str, bool]]:
    """Each thing that a message says: its kind, its path, and whether it reached the prompt."""
    shown, content, calls = subject.shown, message.get("content"), message.get("tool_calls")
    text_kind = "beside-calls" if calls else "text"
    if isinstance(content, list):
        for position, part in enumerate(content):
            at = f"{path}.content[{position}]"
            if modality_of(part):
                yield "media", at, at in shown or _has_placeholder(subject, at, content)
            elif _says_something(part.get("text", part) if isinstance(part, dict) else part):
                yield text_kind, at, at in shown
    elif _says_something(content) and not _is_switch(subject, content):
        is_thought = (
            isinstance(content, str)
            and message["role"] == "assistant"
            and content.rstrip().endswith("think>")
        )
        yield (
            "old-reasoning" if is_thought else text_kind,
            f"{path}.content",
            f"{path}.content" in shown,
        )
    for position, call in enumerate(calls or ()):
        yield from _call(shown, call, f"{path}.tool_calls[{position}]")
    for name in REASONING_FIELDS:
        if _says_something(message.get(name)):
            arrived = any(f"{path}.{alias}" in shown for alias in REASONING_FIELDS)
            yield "old-reasoning" if is_past else "reasoning", f"{path}.{name}", arrived
            break


def _call(shown: set[str], call: dict[str, Any], path: str) -> Iterator[tuple[str, str, bool]]:
    yield "calls", path, path in shown
    if path in shown:
        function, at = (
            (call["function"], f"{path}.function") if "function" in call else (call, path)
        )
        yield "name", f"{at}.name", f"{at}.name" in shown or function["name"] in str(call.get("id"))
        if function.get("arguments") and function["arguments"] != "{}":
            yield "arguments", f"{at}.arguments", f"{at}.arguments" in shown


def _is_switch(subject: Subject, content: Any) -> bool:
    """A message such as "/no_think", which the template looks for and takes out."""
    return (
        isinstance(content, str)
        and content.startswith("/")
        and content.strip() in subject.program.source
    )


def _says_something(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else bool(value)


def _has_placeholder(subject: Subject, path: str, parts: list[Any]) -> bool:
    text = subject.rendering.text
    if any(text[span.start : span.end].strip() for span in subject.placeholders.get(path, ())):
        return True
    # A template may count the parts and write their placeholders elsewhere.
    kinds = {modality_of(part) for part in parts}
    own_text = (
        text[span.start : span.end].lower() for span in subject.rendering.spans if span.path is None
    )
    return any(f"{kind}" in each and "<" in each for each in own_text for kind in kinds if kind)


def misspelt_keys(subject: Subject) -> Iterator[Finding]:
    """Other unknown keys are left alone: datasets keep ids, weights and sources beside their messages."""
    for index, message in enumerate(subject.request.messages):
        if message.get("content") is not None and message.keys() <= _MESSAGE_KEYS:
            continue
        absent = [name for name in ("content", "tool_calls") if message.get(name) is None]
        for key in [
            key for key in message if key not in _MESSAGE_KEYS and _says_something(message[key])
        ]:
            path, close = (
                f"messages[{index}].{key}",
                get_close_matches(str(key).lower(), absent, 1, _TYPO_RATIO),
            )
            if close and path not in subject.shown:
                text = f"{path} never reaches the prompt: the template does not read it. Did you mean {close[0]!r}?"
                yield Finding(
                    "dropped-field", "error", text, line=subject.line_of_message(index), path=path
                )
                return


def misplaced_fields(subject: Subject) -> Iterator[Finding]:
    """Unknown fields of the request that were meant for the template."""
    for name in [
        name for name, value in (subject.request.model_extra or {}).items() if value is not None
    ]:
        if name in subject.program.variables:
            text = f"{name} changes nothing at the top of the request. Move it into chat_template_kwargs."
            yield Finding("ignored-field", "warning", text, "request", path=name)
        elif close := get_close_matches(name, _TEMPLATE_FIELDS, 1, _TYPO_RATIO):
            text = f"{name} is accepted, but changes nothing here. Did you mean {close[0]!r}?"
            yield Finding("ignored-field", "info", text, "request", path=name)


def dropped_tools(subject: Subject) -> Iterator[Finding]:
    tools = subject.request.tools or []
    lost = [index for index in range(len(tools)) if f"tools[{index}]" not in subject.shown]
    if lost:
        names = [repr(tools[index].get("function", tools[index]).get("name")) for index in lost]
        reads_tools = "tools" in subject.program.variables
        cause = (
            "The template leaves them out for this request"
            if reads_tools
            else "The template never reads `tools`"
        )
        yield Finding(
            "dropped-tools",
            "error",
            f"The model is never told about {listing(names)}. {cause}, and no error says so. "
            "Use a template with tool support, or describe the tools in the system message.",
            line=subject.line_with(r"\{[%{][^}]*\btools\b") if reads_tools else subject.line_with(),
            path=f"tools[{lost[0]}]",
        )
    if subject.request.documents and "documents" not in subject.shown:
        text = "documents never reach the prompt: the template does not write them. Put them in a message."
        yield Finding(
            "dropped-field", "error", text, line=subject.line_with("documents"), path="documents"
        )


def unread_variables(subject: Subject) -> Iterator[Finding]:
    known = subject.program.variables | {"add_generation_prompt"}
    given = subject.request.chat_template_kwargs or {}
    for name in [name for name in given if name not in known and not name.endswith("_token")]:
        offered = sorted(
            each for each in known if each not in subject.chat.variables and "_token" not in each
        )
        offered = [
            each for each in offered if each not in ("messages", "tools", "add_generation_prompt")
        ]
        hint = f"It reads {listing(offered, 6)}." if offered else "Remove it."
        text = f"The template never reads {name!r}, so setting it changes nothing. {hint}"
        yield Finding("ignored-field", "info", text, path=f"chat_template_kwargs.{name}")


def reordered_parts(subject: Subject) -> Iterator[Finding]:
    previous = (-1, -1, "")
    for index, path, part in subject.parts():
        span = (
            subject.placeholders.get(path, [None])[0]
            if modality_of(part)
            else subject.first_spans.get(f"{path}.text")
        )
        if span is None:
            continue
        if index == previous[0] and span.start < previous[1]:
            yield Finding(
                "reordered-content",
                "warning",
                f"The template writes {path} before {previous[2]}, so the order of text and media is lost. "
                "Write the parts in one loop, or say in the text which item is which.",
                line=span.line,
                path=path,
                offset=span.start,
            )
            return
        previous = (index, span.start, path)
