"""One BOS token at the start of a prompt, where the template writes two."""

from collections.abc import Iterator

from workbench.core.finding import Finding
from workbench.templates.engine.source_map import span_at
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.mend import Mend, NoEdit, Proposal
from workbench.templates.repair.removal import removal


class DoubleBos(Mend):
    """Tries each place that writes the token, until one takes away just the second BOS.

    A single one stays even if the tokenizer adds another: `apply_chat_template` adds none.
    """

    name = "double-bos"
    codes = ("double-bos",)
    is_on_request = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        bos = _bos(trial)
        for case in trial.probes:
            evidence = trial.outcome(case).evidence
            if bos and evidence is not None and evidence.rendering.text.startswith(2 * bos):
                message = f"The template begins the prompt with {bos} twice. Write it once."
                line = span_at(evidence.rendering.spans, 0).line
                finding = Finding("double-bos", "warning", message, line=line, blame="template")
                return [trial.fault(case, finding)]
        return []

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        for changes in _deletions(trial):
            yield Proposal(changes, "Write the BOS token once.", intends=_has_one_fewer)
        raise NoEdit("The place that writes it was not found.")


def _bos(trial: TemplateTrial) -> str:
    return trial.bench.template.special_tokens.get("bos_token", "")


def _deletions(trial: TemplateTrial) -> Iterator[list[Splice]]:
    for tag in trial.outline.tags:
        for token in tag.tokens:
            if token.text == "bos_token" and len(tag.tokens) == 1:
                yield removal(trial.outline, [tag])
            elif token.text == "bos_token":
                yield [Splice(token.start, token.end, "''")]
    bos = _bos(trial)
    start = trial.source.find(bos)
    while start >= 0:
        yield [Splice(start, start + len(bos), "")]
        start = trial.source.find(bos, start + 1)


def _has_one_fewer(case: ProofCase, before: TemplateTrial, after: TemplateTrial) -> bool:
    bos = _bos(before)
    was = before.outcome(case).text or ""
    return was.startswith(2 * bos) and after.outcome(case).text == was.removeprefix(bos)
