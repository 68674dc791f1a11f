"""`find_format`: the format that a model writes, with the proof of it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json, private_copy
from workbench.parsing.formats.detect import format_of_code
from workbench.parsing.formats.inference.examine import Examination, examine
from workbench.parsing.formats.inference.proof import ProofPart
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Diagram, diagram_of
from workbench.parsing.serving.answers import ServedAnswers
from workbench.parsing.serving.flags import ServerFlags, server_flags
from workbench.parsing.serving.response_template import (
    WrittenResponseTemplate,
    response_template_for,
)
from workbench.templates.capabilities import probe
from workbench.templates.engine.program import Program
from workbench.templates.prober import Prober
from workbench.templates.template import TemplateLike, as_template

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class FoundFormat(Record):
    """The format of a template's answers. Every `format` argument takes it.

    `sample` is a call as the template writes it. `proof` says, for each kind of answer, whether
    the format reads back what the template writes for it. With `opens_reasoning`, the generation
    prompt ends inside a think block, so stream with `thinking=True`. `servers` has the flags with
    which vLLM and SGLang read the model. `response_template` is there only if it was asked for, and
    `response_template_note` then says what transformers misreads with it, or why there is none.
    """

    view = "FoundFormat"

    template: str
    name: str
    is_inferred: bool
    opens_reasoning: bool
    sample: str
    proof: list[ProofPart]
    diagram: Diagram
    toml: str
    findings: list[Finding]
    servers: list[ServerFlags]
    response_template: Json | None = None
    response_template_note: str = ""

    def to_toml(self) -> str:
        """The text of a format file."""
        return self.toml

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each part of the proof."""
        import pandas as pd

        return pd.DataFrame(self.proof)

    def __repr__(self) -> str:
        return f"FoundFormat({self.name!r}, is_inferred={self.is_inferred})"


def find_format(
    template: TemplateLike,
    *,
    python: str | None = None,
    response_template: bool = False,
    trust_remote_code: bool = False,
) -> FoundFormat | None:
    """The format in which a model writes calls and reasoning, or None if it writes neither.

    >>> import workbench as wb
    >>> source = (
    ...     "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}"
    ...     "<run>{{ c.function.name }} {{ c.function.arguments | tojson }}</run>{% endfor %}"
    ...     "<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    ... )
    >>> found = wb.find_format(source)
    >>> found.is_inferred, found.sample
    (True, '<run>get_tide {"days": 2, "port": "Brest"}</run>')
    >>> wb.parse("<run>ping {}</run>", found).message.tool_calls[0].function
    Function(name='ping', arguments='{}')

    `template` is a `Template`, Jinja text, a file, a model or a tokenizer. A shipped format is used
    where it fits, and otherwise one is inferred. If none reads the template's calls, the result
    reads only reasoning and has an error among its findings.

    With `python`, an interpreter that has vLLM or SGLang, their own parsers confirm the flags. With
    `response_template`, one is written for transformers, whose parser takes seconds to import.
    """
    template = as_template(template, trust_remote_code=trust_remote_code)
    examined = examine(template.program(tools=True))
    program = examined.program
    spec = format_of_code(template) or examined.format
    if spec is None and not examined.writes_calls:
        return None
    spec = spec or shipped()["think"]
    answers = ServedAnswers(program, examined)
    written = WrittenResponseTemplate(None)
    if response_template:
        written = response_template_for(template, spec, answers)
    return FoundFormat(
        template=template.name,
        name=spec.name,
        is_inferred=examined.is_inferred and spec is examined.format,
        opens_reasoning=_opens_reasoning(program, spec),
        sample=answers.shown_text(),
        proof=list(examined.proof),
        diagram=diagram_of(spec),
        toml=spec.source,
        findings=_findings(examined, spec),
        servers=server_flags(spec, answers.all, python),
        response_template=written.template,
        response_template_note=written.note,
    )


def _opens_reasoning(program: Program, spec: Format) -> bool:
    prober = Prober(program)
    asked = prober.render([prober.message("user")], generation_prompt=True)
    if asked is None or spec.thinking is None:
        return False
    words_end = max((span.end for span in asked.spans if span.path), default=0)
    opened, closed = (asked.text.rfind(spec.spellings[n], words_end) for n in spec.think_markers)
    return opened > closed


def _findings(examined: Examination, spec: Format) -> list[Finding]:
    findings = [replace(found, request=private_copy(found.request)) for found in examined.findings]
    if examined.writes_calls and not examined.reads_calls:
        return [replace(finding, severity="error") for finding in findings]
    if examined.is_mentioned:
        message = (
            "The template writes no calls, so the format rests on the markers that it spells out, "
            "and is not proved. Try it on one of the model's outputs."
        )
        findings.append(Finding("detected-format", "info", message, "parser"))
    elif spec.writing is None and not examined.writes_calls and probe(examined.program).tools:
        message = (
            "The template lists tools but writes no calls, so this format reads only reasoning. "
            "Parse one of the model's calls without a format, to have theirs detected."
        )
        findings.append(Finding("no-format", "warning", message, "parser"))
    return findings
