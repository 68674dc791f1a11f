"""Rendering a chat whose model has code of its own for that. The code's text is the prompt."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from workbench.core.errors import RenderLimitError, WorkbenchError
from workbench.core.finding import Finding, Severity
from workbench.core.text import common_prefix, listing, quote
from workbench.core.values import Json
from workbench.media.parts import has_media
from workbench.protocol.messages import message_index
from workbench.templates import code_call
from workbench.templates.chat import NO_TOKEN, Chat
from workbench.templates.chat_code import NO_TEMPLATE, ChatCode, inner_tokenizer
from workbench.templates.engine.program import Program, Rendering, compiled
from workbench.templates.engine.source_map import span_at
from workbench.templates.mistral_turns import with_turns
from workbench.templates.relocate import relocated
from workbench.templates.retrace import Retraced, plain, plain_messages, request_leaves

_EXCERPT_CHARS = 40
_LOSSES = ("dropped-message", "dropped-field", "dropped-tools")


@dataclass(frozen=True)
class CodeRendering:
    """The code's prompt, mapped to the `program` that comes nearest to it.

    `alone` is what the template gives without the code, if it gives anything. `is_templated` says
    that the template wrote this prompt, so that what is found in it says something of the template.
    """

    rendering: Rendering
    program: Program
    alone: Rendering | None
    is_templated: bool
    changes: list[str] = field(default_factory=list)
    ids: list[int] | None = None

    @property
    def is_unchanged(self) -> bool:
        return self.alone is not None and self.alone.text == self.rendering.text


class CodeRenderer:
    """Renders one request's chat, or any start of it, through a model's code."""

    def __init__(self, code: ChatCode, messages: list[Json], sources: dict[str, str]) -> None:
        assert code.load is not None
        self._code = code
        self._owner = code.load()
        self._sources = sources
        self._null_keys = {
            f"messages[{index}]": [key for key, value in message.items() if value is None]
            for index, message in enumerate(messages)
        }

    def __call__(self, chat: Chat, program: Program) -> Rendering:
        return self.run(chat, program, with_ids=False).rendering

    def run(self, chat: Chat, program: Program, *, with_ids: bool = True) -> CodeRendering:
        """The code's prompt for a chat, with all the origins that can be found."""
        result = self._mapped(chat, program, with_ids)
        if not self._code.is_mistral:
            return result
        answers = [message for message in chat.messages if message["role"] == "assistant"]
        assistants = {message_index(message._path) for message in answers}
        return replace(result, rendering=with_turns(result.rendering, assistants))

    def _mapped(self, chat: Chat, program: Program, with_ids: bool) -> CodeRendering:
        alone = _attempt(chat, program)  # First, so that our limits stop an endless template.
        messages = plain_messages(chat, self._null_keys)
        options = self._options(chat, program)
        output = code_call.call(self._owner, messages, options)
        ids = output.ids
        if with_ids and ids is None:
            ids = code_call.other_ids(self._owner, messages, options, output.text)
        if alone is not None and alone.text == output.text:
            return CodeRendering(alone, program, alone, self._code.has_template, ids=ids)

        nearest = None
        changes = []
        if output.handed_on is not None and _is_one_chat(output.handed_on["conversation"]):
            retraced = Retraced(chat, output.handed_on)
            changes = retraced.changes(messages, options)
            chosen = self._chosen_program(output.handed_on.get("chat_template"), program)
            nearest = _attempt(retraced.chat(), chosen)
        is_templated = nearest is not None
        if nearest is not None:
            program = chosen
        elif alone is not None:
            nearest = alone
        else:
            program = compiled(NO_TEMPLATE)
            nearest = program.render({"messages": []})
        if nearest.text != output.text:
            changes.append("edits the rendered text" if is_templated else "writes its own text")
            nearest = relocated(nearest, output.text, request_leaves(chat))
        return CodeRendering(nearest, program, alone, is_templated, changes, ids)

    def _options(self, chat: Chat, program: Program) -> Json:
        """The arguments that a caller would give beside the messages."""
        own_tokens = getattr(inner_tokenizer(self._owner), "special_tokens_map", {})
        options: Json = {"add_generation_prompt": chat.generation_prompt}
        for name, value in chat.variables.items():
            is_known = value is NO_TOKEN or (name in own_tokens and own_tokens[name] == value)
            if not is_known and (name not in code_call.OPTIONS or name == "documents"):
                options[name] = plain(value)
        if chat.tools is not None:
            options["tools"] = plain(chat.tools)
        if chat.continued:
            options["continue_final_message"] = chat.continued
        if self._code.is_given_template:
            options["chat_template"] = program.source
        return options

    def _chosen_program(self, choice: object, program: Program) -> Program:
        if not isinstance(choice, str):
            return program
        return compiled(self._sources.get(choice, choice))


def _is_one_chat(conversation: object) -> bool:
    return isinstance(conversation, list) and all(isinstance(item, dict) for item in conversation)


def _attempt(chat: Chat, program: Program) -> Rendering | None:
    """The template's own rendering. It may fail, where it needs something from the code."""
    try:
        return replace(chat, renderer=None).render(program)
    except RenderLimitError:
        raise
    except WorkbenchError:
        return None


def reason_not_to_run(code: ChatCode, messages: list[Json]) -> Finding | None:
    """The finding for code that is left out of a render, or None if it can run."""
    if code.load is None:
        return _finding(
            "warning",
            f"{code.name} overrides apply_chat_template, and was not run. This prompt is the "
            "template's alone, so the model's real one may differ. If you trust the code, pass "
            "--trust-remote-code.",
        )
    if code.is_mistral and has_media(messages):
        return _finding(
            "warning",
            "mistral-common builds this model's prompts, and was not run, as it would fetch the "
            "media itself. This prompt is the template's, so the real one may differ.",
        )
    return None


def lint_finding(code: ChatCode) -> Finding:
    """The finding that says what a lint of the template leaves out."""
    if not code.has_template:
        return _finding(
            "info",
            f"{code.name} builds this model's prompts, and there is no template to lint. "
            "Render a request to see its prompt.",
        )
    return _finding(
        "info",
        f"{code.name} overrides apply_chat_template. Only the template was linted, so real "
        "prompts may differ. Render a request to see how.",
    )


def difference(code: ChatCode, result: CodeRendering) -> list[Finding]:
    """A finding that says how the code's prompt differs from the template's, if it does."""
    real = result.rendering
    if not code.has_template:
        mapped = "The request's texts were found in it by search, so the mask is approximate."
        if result.program.source != NO_TEMPLATE:
            mapped = "The template shown is mistral-common's Jinja form of its format."
        message = f"{code.name} built this prompt: the model has no template. {mapped}"
        return [_finding("info", f"{message} Only the checks for lost text ran.")]
    if result.is_unchanged:
        return []
    opening = f"{code.name} overrides apply_chat_template, and this prompt is what it gives."
    sentences = [opening, f"It {listing(result.changes or ['changes the arguments'])}."]
    offset = None
    if result.alone is None:
        sentences.append("The template alone fails on this request.")
    else:
        offset = common_prefix(result.alone.text, real.text)
        sentences.append(
            f"At character {offset}, the template alone gives "
            f"{quote(result.alone.text[offset:], _EXCERPT_CHARS)} in place of "
            f"{quote(real.text[offset:], _EXCERPT_CHARS)}."
        )
    sentences.append("A server that runs only the template builds another prompt.")
    if not result.is_templated:
        sentences.append("Origins were matched by text, and only the checks for lost text ran.")
    finding = _finding("info", " ".join(sentences))
    if offset is not None and offset < len(real.text):
        finding = replace(finding, offset=offset, line=span_at(real.spans, offset).line)
    return [finding]


def reassigned(
    code: ChatCode, found: Iterable[Finding], of_template: Iterable[Finding]
) -> list[Finding]:
    """The findings, where a loss that the template alone does not have is laid to the code."""
    known = {(finding.code, finding.path) for finding in of_template}
    findings = []
    for finding in found:
        if finding.code in _LOSSES and (finding.code, finding.path) not in known:
            message = (
                f"{finding.path} was not found in the prompt that {code.name} built. "
                "Its code left it out, or rewrote it."
            )
            severity: Severity = "info" if finding.severity == "info" else "warning"
            finding = replace(
                finding, message=message, severity=severity, blame="tokenizer", line=None
            )
        findings.append(finding)
    return findings


def _finding(severity: Severity, message: str) -> Finding:
    return Finding("tokenizer-code", severity, message)
