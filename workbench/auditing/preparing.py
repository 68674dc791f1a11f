"""What an audit settles before it checks a row: its templates, and what its rows are."""

from collections.abc import Mapping
from dataclasses import replace

from workbench.auditing.example import Recipe, TrainingExample
from workbench.auditing.repairs import DOUBLE_ENCODING
from workbench.auditing.rows import RowChecker
from workbench.auditing.shapes import Expected, is_only_text, shape_of
from workbench.auditing.trl_templates import trl_training_template
from workbench.core.errors import RequestError
from workbench.generation.assets import ModelAssets
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.parse import parse
from workbench.templates.load import no_template
from workbench.templates.template import Template, TemplateLike

_REFUSING = "{{ raise_exception('The model has no chat template.') }}"
_SNIFFED_CHARS = 20_000
_SHARE_OF_MARKED_OUTPUTS = 0.1


def template_of(assets: ModelAssets, override: TemplateLike | None) -> Template:
    """The template to audit with. A base model gets one that refuses every chat."""
    return assets.template_if_any(override) or assets.template(
        Template(_REFUSING, name="no template")
    )


def require_template(checker: RowChecker, rows: list[Mapping[str, object]]) -> None:
    """Refuse a model that has no template, unless one of the first rows can do without."""
    if checker.template.source != _REFUSING or not rows:
        return
    if not any(_needs_no_template(row, checker.expects) for row in rows):
        raise no_template(checker.assets.name)


def _needs_no_template(row: Mapping[str, object], expects: Expected | None) -> bool:
    if "input_ids" in row:
        return True
    try:
        shape = shape_of(row, expects=expects)
    except RequestError:
        return False
    return isinstance(shape, TrainingExample) and shape.sides[0].is_plain


def output_format(named: FormatLike | None, template: Template) -> Format | None:
    """The format of raw outputs. With None, each output's own is detected."""
    program = template.program(tools=True)  # A broken template fails here, not in every row.
    if named:
        return load_format(named)
    examined = examine(program)
    if examined.is_inferred or examined.reads_calls or examined.is_mentioned:
        return examined.format
    return None


def with_trainers_template(checker: RowChecker, rows: list[Mapping[str, object]]) -> RowChecker:
    """The checker with the template that TRL swaps in for assistant turns, if it has one.

    Its trainer for pairs has no such setting, so the first `rows` must not be pairs.
    """
    has_pairs = any(row.get("chosen") and not row.get("messages") for row in rows)
    if checker.recipe.mode != "assistant" or has_pairs:
        return checker
    swapped = trl_training_template(checker.template)
    if swapped is None:
        return checker
    return replace(
        checker, template=checker.assets.template(swapped), served_template=checker.template
    )


def stated_rows(recipe: Recipe, columns: Mapping[str, str], is_parsed: bool) -> Expected | None:
    """What the options say the rows are. `is_parsed` says that one is for a parser."""
    if recipe.mode is not None or recipe.packing is not None:
        return "examples"
    if "text" in columns or {"input", "output"} <= columns.keys() or "response" in columns:
        return "examples"
    return "outputs" if is_parsed else None


def apparent_rows(rows: list[Mapping[str, object]], checker: RowChecker) -> Expected | None:
    """Whether texts look like a model's outputs: they hold calls or reasoning, and no turns."""
    texts = [str(row["text"])[:_SNIFFED_CHARS].rstrip() for row in rows if is_only_text(row)]
    stops = checker.template.stop_tokens
    if any(stop in text.removesuffix(stop) for text in texts for stop in stops):
        return None
    marked = sum(_holds_markers(text, checker.format) for text in texts)
    if texts and marked >= _SHARE_OF_MARKED_OUTPUTS * len(texts):
        return "outputs"
    return None


def _holds_markers(text: str, spec: Format | None) -> bool:
    parsed = parse([text], spec)
    if parsed.message.tool_calls or parsed.message.reasoning_content:
        return True
    return bool(text) and any(finding.severity != "info" for finding in parsed.findings)


def needs_answers(recipe: Recipe, rows: list[Mapping[str, object]]) -> bool:
    """Whether prompts must have answers: the trainer's mode says so, or most first rows have."""
    answered = sum("prompt" in row and ("completion" in row or "chosen" in row) for row in rows)
    return recipe.mode is not None or answered > len(rows) / 2


def wants_objects(checker: RowChecker) -> bool:
    """Whether the template spoils a call's arguments if they are JSON text, and not an object."""
    function = {"name": "tide", "arguments": '{"port": "Brest"}'}
    call = {"id": "a1b2c3d4e", "type": "function", "function": function}
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    result = replace(checker, protocol=None).check(1, {"messages": messages})
    return result.tokens is None or any(one.code == DOUBLE_ENCODING for one in result.findings)
