"""How a row must give an answer's reasoning, so that it is trained. Each way is tried."""

from collections.abc import Iterator

from workbench.auditing.trl_templates import trl_training_template
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.protocol.request import ChatRequest
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.template import Template
from workbench.tracing.template_work import unchecked_prompt

SAMPLE_REASONING = "Let me weigh that up."
INTO_FIELD = "Move the reasoning into reasoning_content, and leave only the answer in content."
_OWN_ROW = "Give each answer a row of its own, as the completion of the messages before it."
_REWORD = "Give it as one plain text, without the template's markers."


def advice_for_reasoning(
    request: ChatRequest, template: Template, index: int, markers: tuple[str, str]
) -> str:
    """The fewest changes with which the template writes the reasoning of the answer at `index`."""
    given = request.messages[index]
    endings = {len(request.messages): ""}
    endings.setdefault(index + 1, _OWN_ROW)
    for swap, tried in _templates(template):
        has_field = probe(tried.program(tools=bool(request.tools))).reasoning
        move, answer = _reasoned(given, markers, has_field=has_field)
        messages = [*request.messages[:index], answer, *request.messages[index + 1 :]]
        for end, split in endings.items():
            if _writes_sample(request.model_copy(update={"messages": messages[:end]}), tried):
                return " ".join(filter(None, (swap, split, move))) or _REWORD
    return "To train reasoning, use a template that writes it in such an answer."


def _templates(own: Template) -> Iterator[tuple[str, Template]]:
    yield "", own
    of_trl = trl_training_template(own)
    if of_trl is not None:
        swap = f"Train with {of_trl.name}, as assistant_only_loss=True does."
        yield swap, of_trl.with_tokens(own.special_tokens)


def _reasoned(given: Json, markers: tuple[str, str], *, has_field: bool) -> tuple[str, Json]:
    """An answer with the sample where a template looks for it, after any change that this takes."""
    is_in_field = any(map(given.get, REASONING_FIELDS))
    opening, closing = markers
    content = given.get("content")
    answer = {key: value for key, value in given.items() if key not in REASONING_FIELDS}
    words = content.rpartition(closing)[2] if isinstance(content, str) else content
    if has_field:
        is_mixed = not is_in_field or words != content
        answer |= {"reasoning_content": SAMPLE_REASONING, "content": words}
        return INTO_FIELD if is_mixed else "", answer
    move = f"Begin the content with the reasoning, between {opening} and {closing}."
    answer["content"] = f"{opening}{SAMPLE_REASONING}{closing}"
    if isinstance(words, str):
        answer["content"] += words
    return move if is_in_field or words == content else "", answer


def _writes_sample(request: ChatRequest, template: Template) -> bool:
    try:
        return SAMPLE_REASONING in unchecked_prompt(request, template, adapt=False).text
    except WorkbenchError:
        return False
