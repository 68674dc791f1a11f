"""`wb.fix`: a template with its faults mended, and the evidence that nothing else changed."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.core.errors import RenderError, RequestError, WorkbenchError
from workbench.core.files import PathLike, display_name, read_text
from workbench.core.finding import SEVERITY_RANK, Finding
from workbench.core.record import Record
from workbench.core.text import count
from workbench.core.values import Json, private_copy
from workbench.protocol.read import RequestLike, as_request, parse_requests
from workbench.templates.capabilities import probe
from workbench.templates.chat_code import NO_TEMPLATE
from workbench.templates.engine.functions import clock_stopped_at, now
from workbench.templates.engine.positions import normalise_newlines
from workbench.templates.engine.program import compiled
from workbench.templates.lint import rendering_faults
from workbench.templates.prober import stand_in_tokens
from workbench.templates.repair.cases import Bench, ProofCase, TemplateTrial
from workbench.templates.repair.catalogue import Selection
from workbench.templates.repair.conversations import proof_cases
from workbench.templates.repair.edits import Edit, unified_diff
from workbench.templates.repair.engines import engine_names
from workbench.templates.repair.mend import Mend
from workbench.templates.repair.mending import Mending, mended
from workbench.templates.repair.mends.double_bos import written_twice
from workbench.templates.repair.mends.refusals import is_our_refusal
from workbench.templates.repair.proof import Proof, proof_of
from workbench.templates.repair.removal import without_generation_tags
from workbench.templates.repair.saving import Files, files_for, write_files
from workbench.templates.template import Template, TemplateLike, as_template

if TYPE_CHECKING:
    from pandas import DataFrame

_REQUEST_FIELDS = (
    "tools",
    "documents",
    "add_generation_prompt",
    "continue_final_message",
    "chat_template_kwargs",
    "reasoning_effort",
)


@dataclass(frozen=True)
class Mended(Finding):
    """A finding of the original that is gone, with the name of the `mend` that did it."""

    view = "Mended"

    mend: str = ""


@dataclass(frozen=True)
class Unmended(Finding):
    """A finding that stays, at its line in the mended source, with the `reason`."""

    view = "Unmended"

    mend: str | None = None
    reason: str = ""

    def __str__(self) -> str:
        return f"{super().__str__()} Left: {self.reason}"


@dataclass(frozen=True, repr=False)
class Fix(Record):
    """A mended template. `source` is its default text, and `sources` has all by name.

    `edits` turn the original into it, and `diff` shows them. `serving_sources` has a copy without
    generation tags of each source that has any, for the engines that don't know them.
    """

    view = "Fix"

    template: str
    source: str
    sources: dict[str, str]
    serving_sources: dict[str, str]
    edits: list[Edit]
    diff: str
    fixed: list[Mended]
    left: list[Unmended]
    proof: Proof
    location: str | None = None
    """The file or the model that the template was loaded from."""

    def files(self, path: PathLike) -> Files:
        """What `save` would write, by path."""
        return files_for(path, self.location, self.sources, self.serving_sources)

    def save(self, path: PathLike) -> list[Path]:
        """Write a `.jinja` file, a copy of the config, or a folder of the model's small files.

        The name's ending says which. It returns the files written, serving copies included.
        """
        files = self.files(path)
        original = Path(self.location or "").expanduser()
        if original.is_file() and any(file.exists() and file.samefile(original) for file in files):
            raise WorkbenchError(f"That would overwrite {self.location}. Choose another name.")
        write_files(files)
        return list(files)

    def to_dataframe(self) -> "DataFrame":
        """The edits as a table."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["edits"], columns=[field.name for field in fields(Edit)])

    def __repr__(self) -> str:
        results = (
            f"{count(len(self.edits), 'edit')}, {len(self.fixed)} fixed, {len(self.left)} left"
        )
        return f"Fix({self.template!r}: {results})"


def fix(
    template: TemplateLike,
    only: str | Iterable[str] | None = None,
    *,
    requests: Sequence[RequestLike] | PathLike | None = None,
    pretty: bool = False,
) -> Fix:
    """A template with small edits that mend its faults, and a proof that they change nothing else.

    >>> import workbench as wb
    >>> source = (
    ...     "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    ...     "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ... )
    >>> fix = wb.fix(source, only=["empty-mask"])
    >>> [finding.code for finding in fix.fixed]
    ['empty-mask']
    >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]
    >>> prompt = wb.render({"messages": chat, "add_generation_prompt": False}, fix.source)
    >>> prompt.mask_method, [prompt.text[start:end] for start, end in prompt.assistant_spans]
    ('generation tags', ['Ahoy<|end|>'])

    `only` takes finding codes and names of mends, and "default" for all that are made without
    asking. `requests` are your own, as a list or a file, and join the proof's conversations.
    `pretty` puts each tag on a line of its own. It mends nothing else, unless `only` names it.

    An edit that fails the proof is not made, and `left` says why. No file is changed.
    """
    template = as_template(template)
    selection = Selection(only, is_pretty=pretty)
    own = list(_own_cases(requests))
    if template.source == NO_TEMPLATE:
        raise WorkbenchError(
            f"{template.name} renders with its own code, and has no Jinja to mend."
        )
    with clock_stopped_at(now()):
        return _Fixer(template, selection, own).result()


class _Fixer:
    """Mends each of a template's sources, and puts the results together."""

    def __init__(self, template: Template, selection: Selection, own: list[ProofCase]) -> None:
        self._template = template
        self._selection = selection
        self._mends = selection.mends()
        self._own = own
        self._notes: list[str] = []
        self._obstacles: list[str] = []  # Why some sources could not be tried at all.
        self._lint_sources = cache(self._lint_sources_uncached)

    def _lint_sources_uncached(self, sources: tuple[tuple[str, str], ...]) -> list[Finding]:
        template = copy(self._template)
        template.sources = dict(sources)
        return rendering_faults(template)

    def _lint(self, changed: Mapping[str, str]) -> list[Finding]:
        sources = {**self._template.sources, **changed}
        return self._lint_sources(
            tuple((name, normalise_newlines(text)) for name, text in sources.items())
        )

    def _mend(self, name: str, source: str) -> Mending | None:
        leaves_tools_to_another = name == "default" and "tool_use" in self._template.sources
        try:
            program = compiled(source)
            if not probe(program).content["user"]:
                self._give_up(name, "It can't render a plain chat, so nothing can be proved.")
                return None
            cases = proof_cases(program, with_tools=not leaves_tools_to_another)
            cases += [
                case
                for case in self._own
                if not (leaves_tools_to_another and "tools" in case.request)
            ]
            tokens = self._template.with_tokens(stand_in_tokens(program))
            original = TemplateTrial(source, Bench(cases, tokens))
            return mended(
                name, source, original, self._mends, lambda text: self._lint({name: text})
            )
        except RenderError as error:  # It does not compile, or it passes a limit.
            self._give_up(name, f"Nothing was mended. {error}")
            return None

    def _give_up(self, name: str, reason: str) -> None:
        self._obstacles.append(_about(name, reason))

    def result(self) -> Fix:
        originals = self._template.sources
        mendings = [self._mend(name, source) for name, source in originals.items()]
        done = [mending for mending in mendings if mending is not None]
        sources = {**originals, **{mending.name: mending.log.source() for mending in done}}
        diff = [
            line
            for name, source in sources.items()
            for line in unified_diff(_file_name(name), originals[name], source)
        ]
        serving = {mending.name: text for mending in done if (text := self._serving_copy(mending))}
        fixed = [finding for mending in done for finding in self._fixed(mending)]
        left = self._left(done, sources)
        return Fix(
            template=self._template.name,
            source=Template(sources).source,
            sources=sources,
            serving_sources=serving,
            edits=[edit for mending in done for edit in mending.log.edits()],
            diff="".join(diff),
            fixed=fixed,
            left=left,
            location=self._template.location,
            proof=proof_of(
                [mending.tally() for mending in done], engine_names(), self._all_notes(done)
            ),
        )

    def _serving_copy(self, mending: Mending) -> str | None:
        tagged = mending.current
        if not tagged.program.has_generation_tags:
            return None
        source = without_generation_tags(tagged.source)
        if mending.original.program.has_generation_tags:  # Their scope may matter to the author.
            bare = TemplateTrial(source, tagged.bench)
            if any(bare.outcome(case).text != tagged.outcome(case).text for case in bare.cases):
                note = "Its prompts change without its generation tags, so it has no serving copy."
                self._notes.append(_about(mending.name, note))
                return None
        return source

    def _fixed(self, mending: Mending) -> Iterator[Mended]:
        made = {name for edit in mending.log.edits() for name in edit.mends}
        for mend in self._mends:
            if mend.name not in made:
                continue
            remaining = {
                (left.code, left.subject) for left in mending.faults(mend, mending.current)
            }
            faults = mending.faults(mend, mending.original) or mending.first_faults[mend]
            gone = [fault for fault in faults if (fault.code, fault.subject) not in remaining]
            for fault in _distinct(mend, gone):
                yield Mended(**_fields(mending.name, fault), mend=mend.name)

    def _left(self, mendings: list[Mending], sources: Mapping[str, str]) -> list[Unmended]:
        left = []
        for mending in mendings:
            for mend in self._mends:
                reason = mending.reasons.get(mend, "No edit was found.")
                for fault in _distinct(mend, mending.faults(mend, mending.current)):
                    left.append(
                        Unmended(**_fields(mending.name, fault), mend=mend.name, reason=reason)
                    )
        explained = {finding.code for finding in left}
        doubled = [
            replace(fault, message=_about(mending.name, fault.message))
            for mending in mendings
            for fault in written_twice(mending.current)  # Lint looks at no tokens.
        ]
        for finding in [*self._lint(sources), *doubled]:
            if finding.code in explained or finding.blame == "client" or is_our_refusal(finding):
                continue
            if self._selection.is_about(finding):
                reason = self._selection.why_left(finding) if mendings else self._obstacles[0]
                left.append(Unmended(**_fields("default", finding), reason=reason))
        return sorted(left, key=lambda finding: SEVERITY_RANK[finding.severity])

    def _all_notes(self, mendings: list[Mending]) -> list[str]:
        notes = [*self._obstacles, *self._notes]
        for mending in mendings:
            notes += [_about(mending.name, caveat) for caveat in mending.caveats]
        if not engine_names():
            notes.append("minijinja was not checked. Install chat-workbench[minijinja].")
        if any("\r" in source for source in self._template.sources.values()):
            notes.append(
                "The template has CRLF line ends, which transformers reads as LF and minijinja "
                "writes as they are. The proof read them as LF, and a serving copy has LF."
            )
        if self._template.code is not None:
            notes.append("The model has chat code of its own, which the proof did not run.")
        if (
            "double-bos" in self._selection.words
            and "bos_token" not in self._template.special_tokens
        ):
            notes.append(
                "The BOS token is not known, so a doubled one may be missed. Give a model."
            )
        return notes


def _distinct(mend: Mend, faults: list[Finding]) -> list[Finding]:
    """One fault for each cause, where a mend has one for each conversation that shows it."""
    if not mend.counts_conversations:
        return faults
    firsts: dict[str, Finding] = {}
    for fault in faults:
        firsts.setdefault(fault.code, fault)
    return list(firsts.values())


def _about(name: str, message: str) -> str:
    return message if name == "default" else f"In the {name} template: {message}"


def _file_name(name: str) -> str:
    return "chat_template.jinja" if name == "default" else f"{name}.jinja"


def _fields(name: str, finding: Finding) -> dict[str, Any]:
    named = replace(finding, message=_about(name, finding.message))
    return {field.name: getattr(named, field.name) for field in fields(Finding)}


def _own_cases(requests: Sequence[RequestLike] | PathLike | None) -> Iterator[ProofCase]:
    if requests is None:
        return
    if isinstance(requests, str | os.PathLike):
        requests = parse_requests(read_text(requests), display_name(requests))
    elif not isinstance(requests, Sequence) or _are_messages(requests):
        requests = [requests]  # It is one request.
    for number, sent in enumerate(requests, 1):
        try:
            request = as_request(sent)
        except RequestError as error:
            raise RequestError(f"Request {number}: {error}") from error
        body: Json = {"messages": private_copy(request.messages)}
        for name in _REQUEST_FIELDS:
            if getattr(request, name) is not None:
                body[name] = private_copy(getattr(request, name))
        yield ProofCase(f"your request {number}", body, origin="own")


def _are_messages(values: Sequence[object]) -> bool:
    return bool(values) and isinstance(values[0], dict) and "role" in values[0]
