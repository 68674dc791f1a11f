"""Generation tags with which transformers' own mask is the one that we infer."""

from collections.abc import Iterator
from dataclasses import replace

from jinja2 import nodes

from workbench.core.errors import RenderError, RenderLimitError
from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.templates.checks import loss_mask
from workbench.templates.engine.program import Program
from workbench.templates.engine.run import CURRENT
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import EditLog, Splice, applied
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each, found_by
from workbench.templates.repair.mends.respellings import damage
from workbench.templates.repair.removal import generation_tags, removal
from workbench.templates.repair.tags.flushing import flushings
from workbench.templates.repair.tags.planning import MaskExample, Planner
from workbench.templates.repair.tags.regions import Ranges, Region
from workbench.templates.repair.tags.searching import search
from workbench.templates.repair.tags.units import Cut, insertions
from workbench.templates.repair.tags.watching import Watcher

_LEAST_FIT = 0.9  # Of the usual cases. The inference itself may waver in a rare one.
_BUFFERING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class GenerationTags(Mend):
    """Adds the tags. Tags that give a wrong mask are taken out first."""

    name = "generation-tags"
    codes = ("empty-mask", "mask-mismatch", "stop-token-untrained")

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        cases = [case for case in trial.probes if _is_usual(trial, case)]
        if not trial.program.has_generation_tags:
            return first_of_each(found_by(loss_mask.missing_tags, trial, cases))
        faults = list(found_by(loss_mask.generation_tags, trial, cases))
        return first_of_each([*faults, *_misplaced(trial, cases)])

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        removals = removal(trial.outline, generation_tags(trial.outline))
        bare = _changed(trial, removals)
        for flushing in ([], *flushings(bare.outline)):
            placing = _placing(bare, _changed(bare, flushing))
            if placing is not None:
                yield _after(trial, [removals, flushing], placing)
        for searching in _searchings(bare):
            yield _after(trial, [removals], searching)
        raise NoEdit("No generation blocks were found that give the inferred mask.")


def _after(trial: TemplateTrial, steps: list[list[Splice]], proposal: Proposal) -> Proposal:
    """A proposal for what some steps leave, as one for the source before them."""
    log = EditLog(GenerationTags.name, trial.source)
    for changes in (*steps, proposal.changes):
        log.add(changes, GenerationTags.name, "")
    changes = [Splice(edit.start, edit.end, edit.new) for edit in log.edits()]
    return replace(proposal, changes=changes)


def _changed(trial: TemplateTrial, changes: list[Splice]) -> TemplateTrial:
    if not changes:
        return trial
    return TemplateTrial(applied(trial.source, changes), trial.bench)


def _placing(bare: TemplateTrial, ready: TemplateTrial) -> Proposal | None:
    """Tags for `ready` that give the masks which are inferred from `bare`, if any do."""
    for splits_outputs in (True, False):
        try:
            watcher = Watcher(ready, splits_outputs=splits_outputs)
        except RenderLimitError:
            raise
        except RenderError:
            continue  # A cut has made it invalid.
        examples = _examples(bare, watcher)
        if examples is not None:
            regions, fitted = _regions(bare, watcher, examples)
            return _proposal(_changes(ready, regions), _masks(bare), fitted) if regions else None
    return None


def _searchings(trial: TemplateTrial) -> Iterator[Proposal]:
    """Tags that search the finished prompt, for what stands around all answers or the usual."""
    masks = _masks(trial)
    usual = [case for case in masks if _is_usual(trial, case)]
    without_calls = [case for case in usual if not _has_calls(case)]
    for cases in (list(masks), usual, without_calls):
        examples = [(trial.outcome(case).text or "", masks[case]) for case in cases]
        changes = search(trial.outline, examples, _tokens(trial))
        if not changes:
            continue
        searching = _changed(trial, changes)
        fitted = [case for case, mask in _masks(searching).items() if mask == masks.get(case)]
        if _fits_enough(usual, fitted):
            yield _proposal(changes, masks, fitted)


def _fits_enough(usual: list[ProofCase], fitted: list[ProofCase]) -> bool:
    missed = [case for case in usual if case not in fitted]
    is_most = len(usual) - len(missed) >= _LEAST_FIT * len(usual)
    return is_most and not any(map(_is_plainest, missed))


def _is_usual(trial: TemplateTrial, case: ProofCase) -> bool:
    is_continued = bool(case.request.get("continue_final_message"))
    return not case.is_unusual and not is_continued and not damage(trial.outcome(case))


def _misplaced(trial: TemplateTrial, cases: list[ProofCase]) -> Iterator[Finding]:
    """A block in a macro or the like, to which transformers gives the offset of the outer call."""
    outer = trial.program.tree.find_all(_BUFFERING)
    inner = [block for node in outer for block in node.find_all(nodes.CallBlock)]
    inner = [block for block in inner if isinstance(block.call.node, nodes.ExtensionAttribute)]
    if not inner:
        return
    openings = [tag for tag in generation_tags(trial.outline) if tag.keyword == "generation"]
    note = "%}{% set noted = note_start() %}{% generation"
    changes = [
        Splice(tag.tokens[0].start, tag.tokens[0].end, f"set noted = none {note}")
        for tag in openings
    ]
    program = Program(applied(trial.source, changes), True)
    starts: set[int] = set()
    for case in cases:
        starts.clear()
        _, chat = trial.bench.inputs(case)
        variables = {
            **chat.variables,
            "note_start": lambda: starts.add(CURRENT.get().source_map.end),
        }
        rendering = replace(chat, variables=variables).render(program)
        if any(start not in starts for start, _ in rendering.generated):
            message = (
                "A generation block stands in a macro or another block, so transformers masks as "
                "many characters from where the outer text begins. Move it to the loop."
            )
            line = int(inner[0].lineno)
            finding = Finding("mask-mismatch", "warning", message, line=line, blame="template")
            yield trial.fault(case, replace(finding, subject="misplaced"))
            return


def _joined(ranges: list[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        if joined and start <= joined[-1][1]:
            start, _ = joined.pop()
        joined.append((start, end))
    return tuple(joined)


def _masks(trial: TemplateTrial) -> dict[ProofCase, Ranges]:
    """The mask of each case that has one. transformers gives none for a continued answer."""
    masks = {}
    for case in trial.cases:
        evidence = trial.outcome(case).evidence
        if evidence is not None and not evidence.chat.continued:
            masks[case] = _joined(evidence.mask)
    return masks


def _examples(trial: TemplateTrial, watcher: Watcher) -> dict[ProofCase, MaskExample] | None:
    """The masks with what each unit wrote, or None if watching changes a prompt."""
    examples = {}
    for case, mask in _masks(trial).items():
        text = trial.outcome(case).text or ""
        _, chat = trial.bench.inputs(case)
        stretches = watcher.watch(chat, text)
        if stretches is None:
            return None
        examples[case] = MaskExample(text, mask, stretches)
    return examples


def _regions(
    trial: TemplateTrial, watcher: Watcher, examples: dict[ProofCase, MaskExample]
) -> tuple[list[Region], list[ProofCase]]:
    """The regions, and the cases that they fit: all, or else the plainest and what more fits."""

    def plan(cases: list[ProofCase]) -> list[Region] | None:
        return Planner(watcher, [examples[case] for case in cases]).regions()

    regions = plan(list(examples))
    if regions:
        return regions, list(examples)
    usual = [case for case in examples if _is_usual(trial, case)]
    fitted = [case for case in usual if _is_plainest(case)]
    regions = plan(fitted)
    if not regions:
        return [], []
    pending = [
        [case for case in examples if case not in usual],
        [case for case in usual if case not in fitted],
    ]
    while pending:  # Most of them fit, so they are tried by halves.
        cases = pending.pop()
        half = len(cases) // 2
        if wider := plan([*fitted, *cases]):
            regions = wider
            fitted += cases
        elif half:
            pending += [cases[half:], cases[:half]]
    return (regions, fitted) if _fits_enough(usual, fitted) else ([], [])


def _is_plainest(case: ProofCase) -> bool:
    """Whether a case is a fixed one with no variable, call or padding, which any tags must fit."""
    last = str(case.request["messages"][-1].get("content"))
    is_special = "chat_template_kwargs" in case.request or _has_calls(case) or last != last.strip()
    return case.origin == "fixed" and not is_special


def _has_calls(case: ProofCase) -> bool:
    return any("tool_calls" in message for message in case.request["messages"])


def _tokens(trial: TemplateTrial) -> dict[str, str]:
    """The special tokens that the template reads."""
    tokens = trial.bench.template.special_tokens
    return {name: text for name, text in tokens.items() if name in trial.program.variables}


def _changes(trial: TemplateTrial, regions: list[Region]) -> list[Splice]:
    tags: dict[Cut, list[str]] = {}
    for region in regions:
        opening, closing = region.tags(_tokens(trial))
        tags.setdefault(region.start, []).extend(opening)
        tags.setdefault(region.end, []).extend(closing)
    return insertions(trial.outline, tags)


def _proposal(
    changes: list[Splice], inferred: dict[ProofCase, Ranges], fitted: list[ProofCase]
) -> Proposal:
    masks = {case: list(inferred[case]) for case in fitted}
    others = list(dict.fromkeys(case.title for case in inferred if case not in masks))
    caveat = None
    if others:
        caveat = f"The tags' mask may differ from the inferred one with {listing(others)}."
    reason = "Put the assistant's text and its stop token in generation tags."
    return Proposal(changes, reason, mask=masks.get, caveat=caveat)
