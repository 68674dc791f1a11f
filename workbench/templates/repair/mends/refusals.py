"""An error in place of a silent loss."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from jinja2 import nodes

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.templates.capabilities import probe
from workbench.templates.repair import preamble
from workbench.templates.repair.cases import CaseOutcome, ProofCase, TemplateTrial
from workbench.templates.repair.layout import indented, literal
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each

_CODES = ("dropped-message", "dropped-field", "dropped-tools")
_IS_LIST = "message.content is sequence and message.content is not string"
_SET_TEXT = (
    "{% set text = message.content if message.content is string else "
    f"(message.content | map(attribute='text', default='') | join if {_IS_LIST} else '') %}}"
)
_REFUSAL = "This chat template has no way to write"
_TOOLS = re.compile(r"\b(tools|tool_calls)\b")
_SPARES_LLAMA_CPP = (
    "{# llama.cpp, which has no dict(), learns the format of calls by trying these. #}"
)
_HAS_TEXT = "text | trim"
_SYSTEM_MESSAGES = "messages[{}] | selectattr('role', 'equalto', 'system') | list"


class RefusalGuard(NamedTuple):
    """A condition under which to refuse `what`. `loss` is what `_loss_of` calls its finding."""

    loss: str
    what: str
    condition: str

    @property
    def is_per_message(self) -> bool:
        return "message." in self.condition


class Refusals(Mend):
    """Refuses what the template leaves out, wherever a condition tells that from what it keeps."""

    name = "refusals"
    codes = _CODES

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        faults = []
        for case in trial.probes:
            for finding in _losses(trial.outcome(case)):
                faults.append(replace(trial.fault(case, finding), subject=_loss_of(finding)))
        return first_of_each(faults)

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        guards = list(_fitting_guards(trial, self.wanted))
        if len(guards) > 1:
            yield _proposal(trial, guards)
        for guard in guards:
            yield _proposal(trial, [guard])
        raise NoEdit("No simple condition tells the requests that lose it from those that keep it.")


def is_our_refusal(finding: Finding) -> bool:
    """Whether a finding only says that a guard has fired."""
    return finding.code == "template-limit" and _REFUSAL in finding.message


def _losses(outcome: CaseOutcome) -> list[Finding]:
    """What is dropped, but for reasoning: clients send that back, and templates leave it out."""
    return [
        finding
        for finding in outcome.findings
        if finding.code in _CODES and finding.subject not in ("reasoning", "earlier reasoning")
    ]


def _loss_of(finding: Finding) -> str:
    if finding.code == "dropped-tools":
        return "tools"
    role, _, cause = (finding.subject or "").partition(": ")
    if cause == "unknown role":
        return cause
    return "calls" if role == "assistant" else role


def _guards(trial: TemplateTrial) -> Iterator[RefusalGuard]:
    """All the guards. Of those for one loss, the widest comes first."""
    yield RefusalGuard("tools", "tools", "tools and tools[0]")  # llama.cpp probes with [null].
    yield RefusalGuard(
        "tools",
        "tools without a system message",
        "tools and tools[0] and messages[0].role != 'system'",
    )
    yield RefusalGuard(
        "tools",
        "tools with a system message",
        "tools and tools[0] and messages[0].role == 'system'",
    )
    yield RefusalGuard("documents", "documents", "documents")
    yield RefusalGuard("calls", "tool calls", "message.tool_calls")
    yield RefusalGuard("calls", "tool calls without tools", "message.tool_calls and not tools")
    several = "message.tool_calls and message.tool_calls | length > 1"
    yield RefusalGuard("calls", "more than one tool call in a message", several)
    beside = f"message.tool_calls and {_HAS_TEXT}"
    yield RefusalGuard("text beside calls", "text beside a tool call", beside)
    yield RefusalGuard("calls", "a tool call beside text", beside)
    yield RefusalGuard("tool", "tool results", f"message.role == 'tool' and {_HAS_TEXT}")
    for role in ("system", "developer"):
        has_role = f"message.role == '{role}' and {_HAS_TEXT}"
        yield RefusalGuard(role, f"a {role} message", has_role)
        yield RefusalGuard(
            role, f"a {role} message after the first message", f"{has_role} and not loop.first"
        )
    is_system = f"message.role == 'system' and {_HAS_TEXT}"
    for place in (":loop.index0", "loop.index:"):
        others = _SYSTEM_MESSAGES.format(place)
        yield RefusalGuard("system", "more than one system message", f"{is_system} and {others}")
    roles = ", ".join(map(literal, _named_roles(trial)))
    unknown = f"message.role | lower not in [{roles}] and {_HAS_TEXT}"
    yield RefusalGuard("unknown role", "a message with an unknown role", unknown)
    for medium in ("image", "audio", "video"):
        types = f"['{medium}', '{medium}_url', 'input_{medium}']"
        parts = f"{_IS_LIST} and message.content | selectattr('type', 'in', {types}) | list"
        for loss in ("media", "user"):  # The whole message may be lost with it.
            yield RefusalGuard(loss, f"{medium} parts", f"message.role == 'user' and {parts}")


def _named_roles(trial: TemplateTrial) -> list[str]:
    """The usual roles, and every word that the template may compare with a role."""
    roles = ["system", "developer", "user", "assistant", "tool"]
    tree = trial.program.tree
    for node in tree.find_all((nodes.Compare, nodes.Assign)):
        if "role" not in repr(node).lower():
            continue
        for constant in node.find_all(nodes.Const):
            word = constant.value
            if isinstance(word, str) and word.isidentifier() and word not in ("role", "content"):
                roles.append(word.lower())
    return list(dict.fromkeys(roles))


def _fitting_guards(trial: TemplateTrial, codes: Collection[str]) -> Iterator[RefusalGuard]:
    """The guards that fire on a loss which no earlier one covers, and on nothing that is kept."""
    open_cases: dict[str, list[ProofCase]] = {}
    for case in trial.probes:
        for finding in _losses(trial.outcome(case)):
            if finding.code in codes:
                open_cases.setdefault(_loss_of(finding), []).append(case)
    for guard in _guards(trial):
        if not open_cases.get(guard.loss):
            continue
        alone = TemplateTrial("".join(line.strip() for line in _lines([guard])), trial.bench)
        refused = [case for case in trial.cases if alone.outcome(case).is_refusal]
        is_needed = any(case in refused for case in open_cases[guard.loss])
        if is_needed and all(_fails_or_loses(trial.outcome(case), guard) for case in refused):
            open_cases[guard.loss] = [
                case for case in open_cases[guard.loss] if case not in refused
            ]
            yield guard


def _fails_or_loses(outcome: CaseOutcome, guard: RefusalGuard) -> bool:
    return outcome.error is not None or guard.loss in map(_loss_of, _losses(outcome))


def _lines(guards: list[RefusalGuard]) -> list[str]:
    once = []
    per_message = []
    for guard in guards:
        error = literal(f"{_REFUSAL} {guard.what}.")
        lines = [
            f"{{% if {guard.condition} %}}",
            f"    {{{{ raise_exception({error}) }}}}",
            "{% endif %}",
        ]
        if guard.is_per_message:
            per_message += lines
        else:
            once += lines
    if not per_message:
        return once
    if any(_HAS_TEXT in guard.condition for guard in guards):
        per_message.insert(0, _SET_TEXT)
    return [*once, "{% for message in messages %}", *indented(per_message), "{% endfor %}"]


def _proposal(trial: TemplateTrial, guards: list[RefusalGuard]) -> Proposal:
    def intends(case: ProofCase, before: TemplateTrial, after: TemplateTrial) -> bool:
        return after.outcome(case).is_refusal and bool(_losses(before.outcome(case)))

    lines = [preamble.REFUSALS_COMMENT]
    capabilities = probe(trial.program)
    about_tools = [guard for guard in guards if _TOOLS.search(guard.condition)]
    if about_tools and (capabilities.tools or capabilities.tool_calls):
        lines.append(_SPARES_LLAMA_CPP)
        guards = [
            guard._replace(condition=f"{guard.condition} and dict is defined")
            if guard in about_tools
            else guard
            for guard in guards
        ]
    lines += _lines(guards)
    refused = listing([guard.what for guard in guards], len(guards))
    reason = f"Refuse what was dropped in silence: {refused}."
    return Proposal(preamble.checking(trial.outline, lines), reason, intends=intends)
