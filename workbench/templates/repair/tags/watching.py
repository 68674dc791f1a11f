"""What each unit writes, and for whose turn.

The source map says where a text was spelled, and a tag has to go where it is written out. So a
copy of the template calls back before each unit, and the prompt's length then tells.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from jinja2 import nodes

from workbench.core.errors import RenderLimitError, WorkbenchError
from workbench.templates.chat import Chat
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.engine.program import Program
from workbench.templates.engine.run import CURRENT
from workbench.templates.repair.cases import TemplateTrial
from workbench.templates.repair.edits import applied
from workbench.templates.repair.outline import Block
from workbench.templates.repair.tags.units import Cut, SourceUnit, insertions, units_of

_CALLBACK = "workbench_watch"
_PREVIOUS = "not loop.first and loop.previtem.role"


class Stretch(NamedTuple):
    """What one run of a unit wrote, and which of the watcher's conditions held as it began.

    A condition is None where it can't be asked. `visit` counts the runs of bodies.
    """

    unit: SourceUnit
    start: int
    end: int
    conditions: tuple[bool | None, ...]
    visit: int


class _Place(NamedTuple):
    unit: SourceUnit
    depth: int
    is_first: bool


class Watcher:
    """A template's units, and a copy of it that reports on them.

    `conditions` are the Jinja expressions by which a block could tell an assistant's turn.
    """

    def __init__(self, trial: TemplateTrial, *, splits_outputs: bool) -> None:
        self.units = units_of(trial.outline.body, splits_outputs=splits_outputs)
        self._names = _message_names(trial.program)
        self.conditions = list(_conditions(self._names, [None] * (len(self._names) + 2)))
        self._held = cache(lambda roles: tuple(_conditions(self._names, roles).values()))
        self._places: list[_Place] = []
        self._budget = SeriesBudget()
        calls = dict(self._calls(self.units, depth=0, is_in_loop=False))
        self._program = Program(applied(trial.source, insertions(trial.outline, calls)), True)

    def _calls(
        self, units: list[SourceUnit], depth: int, *, is_in_loop: bool
    ) -> Iterator[tuple[Cut, list[str]]]:
        previous = "loop.previtem or {}" if is_in_loop else "none"
        subjects = [*map(_if_defined, self._names), previous, "messages[-1]"]
        writers = [unit for unit in units if unit.can_write]
        for unit in writers:
            call = f"{_CALLBACK}({len(self._places)}, {', '.join(subjects)})"
            self._places.append(_Place(unit, depth, unit is writers[0]))
            yield unit.before, [f"{{% set {_CALLBACK}ed = {call} %}}"]
            is_loop = isinstance(unit.node, Block) and unit.node.keyword == "for"
            for index, body in enumerate(unit.bodies):
                has_loop = is_in_loop or (is_loop and index == 0)
                yield from self._calls(body, depth + 1, is_in_loop=has_loop)

    def watch(self, chat: Chat, text: str) -> list[Stretch] | None:
        """Each run of a unit, or None if cutting the template has changed its text."""
        finished: list[Stretch] = []
        running: list[Stretch] = []

        def finish(depth: int, offset: int) -> None:
            while len(running) > depth:
                finished.append(running.pop()._replace(end=offset))

        def report(number: int, *subjects: object) -> None:
            unit, depth, is_first = self._places[number]
            offset = CURRENT.get().source_map.end
            visit = len(finished) + len(running) if is_first else running[depth].visit
            finish(depth, offset)
            running.append(
                Stretch(unit, offset, offset, self._held(tuple(map(_role, subjects))), visit)
            )

        watched = replace(chat, variables={**chat.variables, _CALLBACK: report})
        try:
            with self._budget.spending():
                if watched.render(self._program).text != text:
                    return None
        except RenderLimitError:
            raise
        except WorkbenchError:
            return None
        finish(0, len(text))
        return finished


def _role(subject: object) -> str | None:
    """A message's role, or None for what is no message."""
    if not isinstance(subject, dict):
        return None
    return str(subject.get("role"))


def _conditions(names: list[str], roles: Sequence[str | None]) -> dict[str, bool | None]:
    """Each condition, simplest first, and whether it holds.

    `roles` has that of each name, then that of the loop's previous item and of the last message.
    """
    *own_roles, previous, last = roles

    def has(role: str | None, wanted: str) -> bool | None:
        return None if role is None else role == wanted

    own = {
        f"{name}.role == 'assistant'": has(role, "assistant")
        for name, role in zip(names, own_roles, strict=True)
    }
    conditions = {
        **own,
        f"{_PREVIOUS} == 'assistant'": has(previous, "assistant"),
        "messages[-1].role == 'assistant'": has(last, "assistant"),
    }
    # After a tool's result, the model may have to write what is else a header.
    follows_tool = has(previous, "tool")
    for condition, holds in own.items():
        is_known = holds is not None and follows_tool is not None
        after_tool = f"{_PREVIOUS} == 'tool'"
        conditions[f"{condition} and {after_tool}"] = (holds and follows_tool) if is_known else None
        conditions[f"{condition} and not ({after_tool})"] = (
            (holds and not follows_tool) if is_known else None
        )
    return conditions


def _if_defined(subject: str) -> str:
    name, bracket, _ = subject.partition("[")
    return f"({subject} if {name} is defined)" if bracket else subject


def _message_names(program: Program) -> list[str]:
    """The expressions whose role the template reads, such as `message` or `messages[i]`."""
    names = []
    for node in program.tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call)):
        subject = _role_owner(node)
        if isinstance(subject, nodes.Name):
            names.append(subject.name)
        elif isinstance(subject, nodes.Getitem):
            owner, index = subject.node, subject.arg
            if isinstance(owner, nodes.Name) and isinstance(index, nodes.Name):
                names.append(f"{owner.name}[{index.name}]")
    if not names:  # It writes every role alike.
        targets = (loop.target for loop in program.tree.find_all(nodes.For))
        names = [target.name for target in targets if isinstance(target, nodes.Name)]
    return list(dict.fromkeys(names))


def _role_owner(node: nodes.Node) -> nodes.Node | None:
    """The `x` of `x.role`, `x['role']` or `x.get('role')`."""
    role = nodes.Const("role")
    if isinstance(node, nodes.Getattr) and node.attr == "role":
        return node.node
    if isinstance(node, nodes.Getitem) and node.arg == role:
        return node.node
    if isinstance(node, nodes.Call) and node.args[:1] == [role]:
        return getattr(node.node, "node", None)
    return None
