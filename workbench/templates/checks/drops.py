"""Parts of the request that never reach the prompt, or reach it out of order."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.media.parts import modality_of
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.checks.evidence import Evidence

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
_SYSTEM_ROLES = frozenset(["system", "developer"])
_TYPO_RATIO = 0.8


class _Loss(NamedTuple):
    """What it means when one kind of field is dropped."""

    severity: Severity
    blame: Blame | None
    reason: str


# By the kind of field, which is the finding's subject.
_LOSSES = {
    "text": _Loss(
        "error",
        "template",
        "the template does not write it. "
        "Give content as a string, or use a template that reads parts",
    ),
    "text beside calls": _Loss(
        "warning",
        "template",
        "the template leaves out content beside tool calls. Put it in a message of its own",
    ),
    "media": _Loss(
        "error",
        None,  # The template may be right, and the model the wrong one for this request.
        "the template writes no placeholder for it. Use a model that takes this modality",
    ),
    "calls": _Loss(
        "error",
        "template",
        "the template does not write this call. Use a template that supports the calls you send",
    ),
    "call name": _Loss(
        "warning",
        None,  # The model's own ids hold the name. The client or the server may have changed them.
        "the template writes the call's id in its place. Use ids such as functions.NAME:0",
    ),
    "arguments": _Loss(
        "error",
        "template",
        "the template writes the call without them. Give arguments as an object",
    ),
    "reasoning": _Loss(
        "warning",
        "template",
        "the template does not write it. To keep it, put it in content, in the model's markers",
    ),
    "earlier reasoning": _Loss(
        "info",
        None,
        "the template writes no reasoning for earlier turns. Many models are trained so",
    ),
}

_Said = tuple[str, str, bool]
"""One thing that a message says: its kind of field, its path, and whether it reached the prompt."""


def dropped_messages(evidence: Evidence) -> Iterator[Finding]:
    """Messages that are lost whole, by role, and then lost fields of the others, by kind."""
    messages = evidence.request.messages
    lost_messages: dict[str, list[int]] = {}
    lost_fields: dict[str, list[tuple[int, str]]] = {}
    for index, message in enumerate(messages):
        is_past = index < len(messages) - 1 or evidence.chat.generation_prompt
        said = list(_things_said(evidence, message, f"messages[{index}]", is_past))
        lost = [(kind, path) for kind, path, has_arrived in said if not has_arrived]
        if not lost:
            continue
        if len(lost) == len(said) and _is_whole_loss(evidence, index, {kind for kind, _ in lost}):
            lost_messages.setdefault(message["role"], []).append(index)
            continue
        for kind, path in lost:
            lost_fields.setdefault(kind, []).append((index, path))
    for role, indexes in lost_messages.items():
        yield _dropped_message(evidence, role, indexes)
    for kind, places in lost_fields.items():
        yield _dropped_field(evidence, kind, places)


def _is_whole_loss(evidence: Evidence, index: int, lost_kinds: set[str]) -> bool:
    """Whether a message that lost all that it says counts as dropped: reasoning alone does not."""
    if "text" in lost_kinds or "text beside calls" in lost_kinds:
        return True
    is_written = any(span.message == index for span in evidence.rendering.spans)
    return "calls" in lost_kinds and not is_written


def _dropped_message(evidence: Evidence, role: str, indexes: list[int]) -> Finding:
    paths = [f"messages[{index}]" for index in indexes]
    cause, blame, fix = _diagnose(evidence, indexes[0])
    return Finding(
        "dropped-message",
        "error",
        f"The text of {listing(paths)} (role {role!r}) never reaches the prompt, "
        f"and no error says so. {fix}.",
        line=evidence.line_of_message(indexes[0]),
        path=paths[0],
        blame=blame,
        subject=f"{role}: {cause}",
    )


def _diagnose(evidence: Evidence, index: int) -> tuple[str, Blame, str]:
    """Why a message was dropped, whose fault that is, and the fix."""
    if "messages" not in evidence.program.source:
        fix = (
            "The template never reads `messages`; "
            "if you gave a path or a model's id, use Template.load"
        )
        return "never read", "template", fix
    message = evidence.request.messages[index]
    forms = probe(evidence.program).content.get(message["role"])
    if forms is None:
        return "unknown role", "client", "Use the role system, user, assistant or tool"
    content = _content_as_rendered(evidence, index)
    if forms == ["string"] and isinstance(content, list):
        return "content as parts", "template", "Give its content as a string"
    if forms == ["parts"] and isinstance(content, str):
        return "content as a string", "template", "Give its content as a list of parts"
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and part.get("type") not in ("text", None) and "text" in part:
            fix = f"Give the text of its {str(part['type'])!r} part in a part of the type 'text'"
            return "skipped", "template", fix
    if index and {message["role"], evidence.request.messages[0]["role"]} <= _SYSTEM_ROLES:
        return "skipped", "template", "Move its text into messages[0]"
    if message["role"] == "developer":
        return "skipped", "template", "Use the role system"
    return "skipped", "template", "Move its text into a message that is kept"


def _content_as_rendered(evidence: Evidence, index: int) -> object:
    """A message's content as the template got it, which may be after an adaptation."""
    for message in evidence.chat.messages:
        if message._path == f"messages[{index}]":
            return message.get("content")
    return evidence.request.messages[index].get("content")


def _dropped_field(evidence: Evidence, kind: str, places: list[tuple[int, str]]) -> Finding:
    loss = _LOSSES[kind]
    paths = [path for _, path in places]
    first_message, _ = places[0]
    return Finding(
        "dropped-field",
        loss.severity,
        f"{listing(paths, 3)} never reaches the prompt: {loss.reason}.",
        line=evidence.line_of_message(first_message),
        path=paths[0],
        blame=loss.blame,
        subject=kind,
    )


def _things_said(evidence: Evidence, message: Json, path: str, is_past: bool) -> Iterator[_Said]:
    shown = evidence.shown
    content = message.get("content")
    content_path = f"{path}.content"
    calls = message.get("tool_calls") or ()
    kind = "text beside calls" if calls else "text"
    if isinstance(content, list):
        yield from _parts_said(evidence, content, content_path, kind)
    elif _says_something(content) and not _is_switch(evidence, content):
        has_arrived = content_path in shown
        if not has_arrived and message["role"] == "assistant" and _is_only_thought(content):
            kind = "earlier reasoning"
        yield kind, content_path, has_arrived
    for position, call in enumerate(calls):
        yield from _call_said(shown, call, f"{path}.tool_calls[{position}]")
    for name in REASONING_FIELDS:
        if name in message and _says_something(message[name]):
            kind = "earlier reasoning" if is_past else "reasoning"
            has_arrived = any(f"{path}.{alias}" in shown for alias in REASONING_FIELDS)
            yield kind, f"{path}.{name}", has_arrived
            break


def _parts_said(
    evidence: Evidence, parts: list[Json | str], content_path: str, text_kind: str
) -> Iterator[_Said]:
    for position, part in enumerate(parts):
        path = f"{content_path}[{position}]"
        if modality_of(part):
            yield "media", path, path in evidence.shown or _has_placeholder(evidence, path, parts)
            continue
        text = part.get("text", part) if isinstance(part, dict) else part
        if _says_something(text):
            yield text_kind, path, path in evidence.shown


def _call_said(shown: set[str], call: Json, path: str) -> Iterator[_Said]:
    yield "calls", path, path in shown
    if path not in shown:
        return
    function = call.get("function", call)
    if "function" in call:
        path += ".function"
    is_name_in_id = function["name"] in str(call.get("id"))
    yield "call name", f"{path}.name", f"{path}.name" in shown or is_name_in_id
    if function.get("arguments") and function["arguments"] != "{}":
        yield "arguments", f"{path}.arguments", f"{path}.arguments" in shown


def _says_something(value: object) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return bool(value)


def _is_switch(evidence: Evidence, content: object) -> bool:
    """Whether content is a command such as "/no_think", which the template reads and takes out."""
    if not isinstance(content, str) or not content.startswith("/"):
        return False
    return content.strip() in evidence.program.source


def _is_only_thought(content: object) -> bool:
    return isinstance(content, str) and content.rstrip().endswith("think>")


def _has_placeholder(evidence: Evidence, path: str, parts: list[Json | str]) -> bool:
    """Whether the template wrote anything for the media part at `path`, one of `parts`."""
    if any(evidence.text_of(span).strip() for span in evidence.placeholders.get(path, ())):
        return True
    # A template may count the parts and write their placeholders elsewhere.
    modalities = set(filter(None, map(modality_of, parts)))
    for span in evidence.rendering.spans:
        if span.path is None:
            text = evidence.text_of(span).lower()
            if "<" in text and any(modality in text for modality in modalities):
                return True
    return False


def misspelt_keys(evidence: Evidence) -> Iterator[Finding]:
    """Each key of a message that is nearly `content` or `tool_calls`, where that one is missing.

    Other unknown keys are left alone: datasets keep ids, weights and sources in their messages.
    """
    reported = set()
    for index, message in enumerate(evidence.request.messages):
        if message.keys() <= _MESSAGE_KEYS:
            continue
        missing = [name for name in ("content", "tool_calls") if message.get(name) is None]
        for key, value in message.items():
            if key in _MESSAGE_KEYS or key in reported or not _says_something(value):
                continue
            path = f"messages[{index}].{key}"
            close = get_close_matches(str(key).lower(), missing, 1, _TYPO_RATIO)
            if close and path not in evidence.shown:
                reported.add(key)
                yield Finding(
                    "dropped-field",
                    "error",
                    f"{path} never reaches the prompt: the template does not read it. "
                    f"Did you mean {close[0]!r}?",
                    line=evidence.line_of_message(index),
                    path=path,
                    blame="client",
                    subject=f"misspelt key {key}",
                )


def misplaced_fields(evidence: Evidence) -> Iterator[Finding]:
    """Unknown top-level fields of the request that were meant for the template.

    These have no subject, so that they merge by path with other findings on unknown fields.
    """
    for name in evidence.request.unknown_fields:
        if name in evidence.program.variables:
            message = (
                f"{name} changes nothing at the top of the request. "
                "Move it into chat_template_kwargs."
            )
            yield Finding("ignored-field", "warning", message, "request", path=name, blame="client")
            continue
        if name == "system":
            message = (
                "system never reaches the prompt: a request in OpenAI's form has no such field. "
                "Make it the first message, with the role system."
            )
            yield Finding("ignored-field", "warning", message, "request", path=name, blame="client")
            continue
        close = get_close_matches(name, _TEMPLATE_FIELDS, 1, _TYPO_RATIO)
        if close:
            message = (
                f"{name} is no request field, so it changes nothing. Did you mean {close[0]!r}?"
            )
            yield Finding("ignored-field", "info", message, "request", path=name, blame="client")


def dropped_tools(evidence: Evidence) -> Iterator[Finding]:
    """Tools that the model is never told about."""
    lost = {}
    for index, name in enumerate(evidence.request.quoted_tool_names):
        path = f"tools[{index}]"
        if path not in evidence.shown:
            lost[path] = name
    if not lost:
        return
    if "tools" in evidence.program.variables:
        cause = "The template leaves them out for this request"
        line = evidence.line_with(r"\{[%{](?:(?!\{[%{])[^}])*?\btools\b")
    else:
        cause = "The template never reads `tools`"
        line = evidence.line_with()
    yield Finding(
        "dropped-tools",
        "error",
        f"The model is never told about {listing(list(lost.values()))}. {cause}, and no error "
        "says so. Use a template with tool support, or describe the tools in the system message.",
        line=line,
        path=next(iter(lost)),
    )


def dropped_documents(evidence: Evidence) -> Iterator[Finding]:
    """Documents of which none reaches the prompt."""
    if evidence.request.has_documents and "documents" not in evidence.shown:
        yield Finding(
            "dropped-field",
            "error",
            "documents never reach the prompt: the template does not write them. "
            "Put them in a message.",
            line=evidence.line_with("documents"),
            path="documents",
            blame="template",
            subject="documents",
        )


def unread_variables(evidence: Evidence) -> Iterator[Finding]:
    """Entries of `chat_template_kwargs` that the template never reads."""
    for name in evidence.request.variable_names:
        is_read = name in evidence.program.variables or name == "add_generation_prompt"
        if is_read or name.endswith("_token"):
            continue
        hint = "Remove it."
        unset = _unset_variables(evidence)
        if unset:
            hint = f"It reads {listing(unset, 6)}."
        message = f"The template never reads {name!r}, so setting it changes nothing. {hint}"
        path = f"chat_template_kwargs.{name}"
        yield Finding("ignored-field", "info", message, path=path, blame="client")


def _unset_variables(evidence: Evidence) -> list[str]:
    """The variables that the template reads and that the request could still set."""
    taken = {"messages", "tools", "add_generation_prompt", *evidence.chat.variables}
    return sorted(name for name in evidence.program.variables - taken if "_token" not in name)


def reordered_parts(evidence: Evidence) -> Iterator[Finding]:
    """A content part that is written before the part that it follows."""
    previous_message = -1
    previous_start = -1
    previous_path = ""
    for index, path, part in evidence.parts():
        if modality_of(part):
            span = next(iter(evidence.placeholders.get(path, ())), None)
        else:
            span = evidence.first_spans.get(f"{path}.text")
        if span is None:
            continue
        if index == previous_message and span.start < previous_start:
            yield Finding(
                "reordered-content",
                "warning",
                f"The template writes {path} before {previous_path}, so the order of text and "
                "media is lost. Write the parts in one loop, or say in the text which item is "
                "which.",
                line=span.line,
                path=path,
                offset=span.start,
            )
            return
        previous_message = index
        previous_start = span.start
        previous_path = path
