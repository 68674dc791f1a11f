"""One BOS token at the start of a prompt, where the template or the tokenizer adds a second."""

import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.finding import Finding
from workbench.templates.engine.source_map import span_at
from workbench.templates.prober import stand_in_tokens
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.mend import Mend, NoEdit, Proposal
from workbench.templates.repair.removal import removal

_USUAL_TOKENS = (
    "<s>",
    "<bos>",
    "<BOS_TOKEN>",
    "<|begin_of_text|>",
    "<|startoftext|>",
    "<｜begin▁of▁sentence｜>",
)
_KEEPS_ONE = "{# This writes BOS, so tokenize with add_special_tokens=False. #}"
_STILL_ADDED = (
    "The template keeps one BOS, and the tokenizer adds another by default. If you tokenize the "
    "text yourself, pass add_special_tokens=False."
)
_ONLY_ADDED = (
    "Now only the tokenizer adds BOS, so tokenize with add_special_tokens=True. "
    "apply_chat_template, TRL and vLLM's chat route don't by default, and would give the model no "
    "BOS. For those, keep the original."
)


class DoubleBos(Mend):
    """Tries each place that writes the token, until one takes away just one BOS.

    Of two that the template writes, one stays even if the tokenizer adds another, since
    `apply_chat_template` adds none. A comment says so, also to a later fix.
    """

    name = "double-bos"
    codes = ("double-bos",)
    is_on_request = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        if twice := written_twice(trial):
            return twice
        if _KEEPS_ONE in trial.source or not trial.bench.template.adds_bos:
            return []
        message = "The template writes BOS, and the tokenizer adds another."
        return _first_with(1, trial, Finding("double-bos", "info", message))

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        reason = "Write the BOS token once."
        comment = []
        caveat = None
        if not written_twice(trial):
            reason = "Leave BOS to the tokenizer. With apply_chat_template, there will be none."
            caveat = _ONLY_ADDED
        elif trial.bench.template.adds_bos:
            comment = [Splice(0, 0, _KEEPS_ONE)]
            caveat = _STILL_ADDED
        for changes in _deletions(trial):
            yield Proposal([*comment, *changes], reason, intends=_has_one_fewer, caveat=caveat)
        raise NoEdit("The place that writes it was not found.")


def written_twice(trial: TemplateTrial) -> list[Finding]:
    """The fault of a template that doubles BOS by itself, if it does."""
    message = "The template begins the prompt with BOS twice. Write it once."
    finding = Finding("double-bos", "warning", message, blame="template", subject="twice")
    return _first_with(2, trial, finding)


def _first_with(count: int, trial: TemplateTrial, finding: Finding) -> list[Finding]:
    """The finding, in the first case whose prompt begins with so many BOS tokens, if any."""
    for case in trial.probes:
        evidence = trial.outcome(case).evidence
        if evidence is not None and len(_leading(trial, case)) >= count:
            line = span_at(evidence.rendering.spans, 0).line
            return [trial.fault(case, replace(finding, line=line))]
    return []


def _spellings(trial: TemplateTrial) -> list[str]:
    """The model's BOS. With no model, that is the variable, or any of the usual ones."""
    bos = trial.bench.template.special_tokens["bos_token"]
    if bos == stand_in_tokens(trial.program)["bos_token"]:
        return [bos, *_USUAL_TOKENS]
    return [bos] if bos else []


def _leading(trial: TemplateTrial, case: ProofCase) -> list[str]:
    """The BOS tokens with which a case's prompt begins."""
    text = trial.outcome(case).text or ""
    spellings = _spellings(trial)
    tokens = []
    while token := next(filter(text.startswith, spellings), None):
        tokens.append(token)
        text = text.removeprefix(token)
    return tokens


def _deletions(trial: TemplateTrial) -> Iterator[list[Splice]]:
    """Each place alone; then only in a loop's first round; then all, for several branches."""
    uses = [
        (tag, token)
        for tag in trial.outline.tags
        for token in tag.tokens
        if token.text == "bos_token"
    ]
    literals = [
        Splice(*found.span(), "")
        for spelling in _spellings(trial)
        for found in re.finditer(re.escape(spelling), trial.source)
    ]
    emptied = [Splice(token.start, token.end, "''") for _, token in uses]
    for (tag, _), change in zip(uses, emptied, strict=True):
        yield removal(trial.outline, [tag]) if len(tag.tokens) == 1 else [change]
    for change in literals:
        yield [change]
    for change in emptied:
        yield [change._replace(text="('' if loop.first else bos_token)")]
    yield from (changes for changes in (emptied, literals) if len(changes) > 1)


def _has_one_fewer(case: ProofCase, before: TemplateTrial, after: TemplateTrial) -> bool:
    was = _leading(before, case)
    now = _leading(after, case)
    if len(now) != len(was) - 1:
        return False
    if not now and any(len(_leading(before, probe)) > 1 for probe in before.probes):
        return False  # Where it is not doubled, it has to stay.
    rest = (before.outcome(case).text or "").removeprefix("".join(was))
    return after.outcome(case).text == "".join(now) + rest
