"""Shapes of a request that a template does not take, respelled as one that it does.

A rule is written twice: in Jinja for the template, and in Python for the proof, which compares
the two. The Python also tells, before any edit, whether the rule is needed and does no harm.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.templates.repair import preamble, shapes
from workbench.templates.repair.cases import CaseOutcome, ProofCase, TemplateTrial
from workbench.templates.repair.layout import Lines, indented, literal
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each
from workbench.templates.repair.shapes import ROLES, Roles

_FAILURES = ("render-error", "template-limit")
_LOSSES = ("dropped-message", "dropped-field")
_DISTORTIONS = ("python-repr", "dumped-content", "double-encoded-arguments")
_DECODER = Path(__file__).with_name("decode_json.jinja")
# transformers leaves a null field out, and other renderers keep it.
_NULLS = {
    "any": "message.content | default(none) is none",
    "missing": "message.content is not defined",
    "kept": "message.content is defined and message.content is none",
}
_CALLS = {None: "", True: "message.tool_calls and ", False: "not message.tool_calls and "}
_IS_TEXT_PARTS = (
    "message.content and message.content is sequence and message.content is not string and "
    "not message.content | rejectattr('type', 'equalto', 'text') | list"
)


def damage(outcome: CaseOutcome) -> list[Finding]:
    """The findings that say that a request failed, or that some of it was lost or spoilt."""
    codes = (*_FAILURES, *_LOSSES, *_DISTORTIONS)
    return [found for found in outcome.findings if found.code in codes and found.severity != "info"]


@dataclass(frozen=True)
class Rule:
    """One respelling: where `condition` holds of a `message`, `lines` replace it."""

    reason: str
    condition: str
    lines: Lines
    plain: Callable[[ProofCase, Roles], ProofCase]
    macro: Lines = ()

    def is_needed(self, trial: TemplateTrial, case: ProofCase, roles: Roles) -> bool:
        """Whether a case is damaged, and its plain equivalent is not."""
        if not damage(trial.outcome(case)):
            return False
        return not damage(trial.outcome(self.plain(case, roles)))

    def is_harmless(self, trial: TemplateTrial, roles: Roles) -> bool:
        """Whether it leaves alone the prompt of every case that is not damaged."""
        for case in trial.cases:
            plain = self.plain(case, roles)
            if plain is case or damage(trial.outcome(case)):
                continue
            if trial.outcome(plain).text != trial.outcome(case).text:
                return False
        return True

    def proposal(self, trial: TemplateTrial, roles: Roles) -> Proposal:
        condition = self.condition
        if roles is not None:
            condition = f"message.role in [{', '.join(map(literal, roles))}] and {condition}"
        lines = [f"{{% if {condition} %}}", *indented(self.lines), "{% endif %}"]
        changes = preamble.respelling(trial.outline, lines, self.macro)
        return Proposal(changes, self.reason, plain=lambda case: self.plain(case, roles))


class Respelling(Mend):
    """A mend by rules, of which those that are needed and harmless are proposed in order."""

    codes = (*_FAILURES, *_LOSSES, *_DISTORTIONS)
    counts_conversations = True

    @abstractmethod
    def rules(self) -> list[Rule]: ...

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        rules = self.rules()
        faults = []
        for case in trial.probes:
            if any(rule.is_needed(trial, case, None) for rule in rules):
                finding = replace(damage(trial.outcome(case))[0], blame="template")
                faults.append(replace(trial.fault(case, finding), subject=case.title))
        return first_of_each(faults)

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        for rule in self.rules():
            needy = [case for case in trial.probes if rule.is_needed(trial, case, None)]
            if not needy:
                continue
            roles = None
            if not rule.is_harmless(trial, None):
                roles = [role for role in ROLES if rule.is_harmless(trial, [role])]
            if any(rule.is_needed(trial, case, roles) for case in needy):
                yield rule.proposal(trial, roles)
        raise NoEdit("Respelling it would also change requests that the template handles well.")


def _set(field: str, value: str) -> list[str]:
    return [f"{{% set message = dict(message, {field}={value}) %}}"]


def _by(respell: Callable[[Json, Roles], Json]) -> Callable[[ProofCase, Roles], ProofCase]:
    return lambda case, roles: case.respelled(respell(case.request, roles))


class DeveloperRole(Respelling):
    """The `developer` role, as OpenAI's newer name for `system`."""

    name = "developer-role"

    def rules(self) -> list[Rule]:
        reason = "Take a developer message as a system message."
        lines = _set("role", "'system'")
        tests: dict[str, Callable[[int, Json], object]] = {
            "": lambda index, message: True,
            # A template that skips an empty one loses nothing, so that prompt has to stay.
            " and message.content": lambda index, message: message.get("content"),
            " and message.content and loop.first": (
                lambda index, message: message.get("content") and index == 0
            ),
            " and message.content and not loop.first": (
                lambda index, message: message.get("content") and index > 0
            ),
        }
        return [
            Rule(
                reason, f"message.role == 'developer'{more}", lines, _by(partial(_as_system, test))
            )
            for more, test in tests.items()
        ]


def _as_system(test: Callable[[int, Json], object], request: Json, roles: Roles) -> Json:
    messages = list(request["messages"])
    for index, message in enumerate(messages):
        is_chosen = roles is None or "developer" in roles
        if message["role"] == "developer" and is_chosen and test(index, message):
            messages[index] = {**message, "role": "system"}
    return {**request, "messages": messages}


class ContentParts(Respelling):
    """Text parts for a template that takes a string. They are joined as vLLM joins them."""

    name = "content-parts"

    def rules(self) -> list[Rule]:
        rules = []
        reason = "Take content as a list of text parts."
        for separator in ("\n", ""):
            joined = f"message.content | map(attribute='text') | join({literal(separator)})"
            plain = _by(partial(shapes.with_strings, separator=separator))
            rules.append(Rule(reason, _IS_TEXT_PARTS, _set("content", joined), plain))
        # A template may read parts in its own way, and forget them where it writes the tools.
        first = rules[0]
        plain = partial(_with_tools_only, first.plain)
        return [*rules, replace(first, condition=f"tools and {first.condition}", plain=plain)]


def _with_tools_only(
    plain: Callable[[ProofCase, Roles], ProofCase], case: ProofCase, roles: Roles
) -> ProofCase:
    return plain(case, roles) if case.request.get("tools") else case


class ContentString(Respelling):
    """A string for a template that takes parts."""

    name = "content-string"

    def rules(self) -> list[Rule]:
        lines = _set("content", "[{'type': 'text', 'text': message.content}]")
        reason = "Take content as a string."
        return [Rule(reason, "message.content is string", lines, _by(shapes.with_parts))]


class NullContent(Respelling):
    """Null content as an empty text, or the reverse where only null content lets calls through."""

    name = "null-content"

    def rules(self) -> list[Rule]:
        rules = []
        for null, is_null in _NULLS.items():
            for has_calls, lead in _CALLS.items():
                plain = partial(_emptied, null=null, has_calls=has_calls)
                rules.append(
                    Rule("Take null content.", lead + is_null, _set("content", "''"), plain)
                )
        reason = "Write calls whether their content is null, missing or empty."
        is_blank = "message.tool_calls and not message.content"
        return [*rules, Rule(reason, is_blank, _set("content", "none"), _nulled)]


def _emptied(case: ProofCase, roles: Roles, *, null: str, has_calls: bool | None) -> ProofCase:
    messages = list(case.request["messages"])
    for index, message in enumerate(messages):
        if message.get("content") is not None or not (roles is None or message["role"] in roles):
            continue
        is_chosen = null in ("any", "kept" if index in case.kept_nulls else "missing")
        if is_chosen and has_calls in (None, bool(message.get("tool_calls"))):
            messages[index] = {**message, "content": ""}
    return case.respelled({**case.request, "messages": messages})


def _nulled(case: ProofCase, roles: Roles) -> ProofCase:
    messages = list(case.request["messages"])
    kept = set(case.kept_nulls)
    for index, message in enumerate(messages):
        is_blank = message.get("tool_calls") and not message.get("content")
        if is_blank and (roles is None or message["role"] in roles):
            messages[index] = {**message, "content": None}
            kept.add(index)
    plain = case.respelled({**case.request, "messages": messages})
    return plain if kept == case.kept_nulls else replace(plain, kept_nulls=frozenset(kept))


class Arguments(Respelling):
    """A call's arguments as JSON text for a template that takes an object, or the reverse."""

    name = "arguments"

    def rules(self) -> list[Rule]:
        encoding = [
            "{% if function.arguments is mapping %}",
            "    {% set function = dict(function, arguments=function.arguments | tojson) %}",
            "{% endif %}",
        ]
        return [
            _decoding("function.arguments.strip() or '{}'", takes_blank=True),
            _decoding("function.arguments", takes_blank=False),
            Rule(
                "Take a call's arguments as an object.",
                "message.tool_calls",
                _for_each_function(encoding),
                _by(lambda request, _: shapes.with_text_arguments(request)),
            ),
        ]


def _decoding(text: str, *, takes_blank: bool) -> Rule:
    lines = [
        "{# minijinja can't make an object of pairs, and has no dict.fromkeys. #}",
        "{% if function.arguments is string and dict.fromkeys is defined %}",
        "    {% set json = namespace(is_valid=true) %}",
        f"    {{{{ decode_json({text}, json) }}}}",
        "    {% if json.value is mapping %}",
        "        {% set function = dict(function, arguments=json.value) %}",
        "    {% endif %}",
        "{% endif %}",
    ]
    return Rule(
        "Take a call's arguments as JSON text.",
        "message.tool_calls",
        _for_each_function(lines),
        _by(lambda request, _: shapes.with_object_arguments(request, takes_blank=takes_blank)),
        _DECODER.read_text(encoding="utf-8").splitlines(),
    )


def _for_each_function(lines: Lines) -> list[str]:
    """Lines that rebuild a message's calls, after `lines` have had the chance to set `function`."""
    call = "dict(call, function=function) if call.function is defined else function"
    return [
        "{% set respelled.calls = [] %}",
        "{% for call in message.tool_calls %}",
        "    {% set function = call.function if call.function is defined else call %}",
        *indented(lines),
        f"    {{% set respelled.calls = respelled.calls + [{call}] %}}",
        "{% endfor %}",
        *_set("tool_calls", "respelled.calls | list"),
    ]
