"""A version 2 format file as the tables of a version 1 file."""

from pydantic import Field

from workbench.core.values import Json
from workbench.parsing.formats.compiler.around import CallFrame
from workbench.parsing.formats.compiler.literals import Cutter, WholeTexts, is_markup
from workbench.parsing.formats.compiler.machine import AmbiguousSyntax, Machine
from workbench.parsing.formats.syntax import CallSyntax, Parts, Syntax, TomlTable, fill

SYNTAX_KEYS = tuple(Syntax.model_fields)


class Names(TomlTable):
    """The names that a file gives to markers, to punctuation and to the compiled states."""

    markers: dict[str, str] = Field(default_factory=dict)
    punctuation: dict[str, str] = Field(default_factory=dict)
    state_names: dict[str, str] = Field(default_factory=dict)


def expanded(data: Json) -> Json:
    """A file's data with its syntax compiled. Its own tables amend the compiled ones."""
    syntax = Syntax.model_validate({key: data[key] for key in SYNTAX_KEYS if key in data})
    names = Names.model_validate({key: data[key] for key in Names.model_fields if key in data})
    try:
        compiled = _compiled(syntax, names, Cutter)
    except AmbiguousSyntax:
        compiled = _compiled(syntax, names, WholeTexts)
    for name in names.markers:
        compiled["punctuation"].pop(name, None)
    for name in names.punctuation:
        compiled["markers"].pop(name, None)
    own = {key: value for key, value in data.items() if key not in (*SYNTAX_KEYS, "state_names")}
    return {**_amended(compiled, own), "syntax": syntax}


def _compiled(syntax: Syntax, names: Names, cutting: type[Cutter]) -> Json:
    named = {text: name for name, text in (names.markers | names.punctuation).items()}
    machine = Machine(cutting(_fixed_texts(syntax), named), named)
    machine.add("opening", "content", peek={"*": "content"})
    if syntax.reasoning is not None:
        machine.add("reasoning", "reasoning")
    machine.add("content", "content")
    thinking = _add_reasoning(machine, syntax)
    if syntax.calls is not None:
        CallFrame(machine, syntax.calls).build()
    _add_content(machine, syntax)
    if syntax.reasoning is not None and syntax.reasoning.label:
        _add_label(machine, syntax.reasoning.open.strip(), syntax.reasoning.label)
    tables = {"start": "opening", **machine.tables(names.state_names), "thinking": thinking}
    if syntax.calls is not None:
        tables["writing"] = writing_of(syntax.calls)
    return tables


def _fixed_texts(syntax: Syntax) -> list[str]:
    texts = [syntax.content.open, syntax.content.close, *syntax.content.ignore]
    if syntax.reasoning is not None:
        texts += [syntax.reasoning.open, syntax.reasoning.close]
    calls = syntax.calls
    if calls is not None:
        texts += [calls.before, calls.between or "", calls.after, calls.between_parameters]
        texts += Parts.of(calls.call).texts + Parts.of(calls.parameter).texts
    return texts


def _add_reasoning(machine: Machine, syntax: Syntax) -> Json | None:
    """Add the ways into reasoning and out of it, and return the `[thinking]` table."""
    if syntax.reasoning is None:
        return None
    opening = syntax.reasoning.open.strip()
    closing = syntax.reasoning.close.strip()
    machine.call_it(opening, "think_start")
    machine.call_it(closing, "think_end")
    for start, end in [(opening, closing), *syntax.reasoning.also]:
        machine.call_it(start, "think_start")
        machine.call_it(end, "think_end")
        machine.on("opening", start, "reasoning")
        if start != end:
            machine.on("reasoning", start, "reasoning")
            machine.on("opening", end, "content")
        machine.on("reasoning", end, "content")
        machine.on("content", end, "content")
    return {
        "open": machine.name_of(opening),
        "close": machine.name_of(closing),
        "state": "reasoning",
        "starts_open": syntax.reasoning.starts_open,
    }


def _add_label(machine: Machine, opening: str, label: str) -> None:
    """Put a state before reasoning, in which the label is markup."""
    state = machine.add("label", "reasoning", peek={"*": "reasoning"})
    machine.call_it(label, "label")
    moves = machine.states["reasoning"]["on"]
    machine.states[state]["on"] = {piece: moves[piece] for piece in moves if piece != opening}
    machine.on(state, label, "reasoning")
    for source in ("opening", "reasoning"):
        machine.states[source]["on"][opening] = {"to": state}


def _add_content(machine: Machine, syntax: Syntax) -> None:
    content = syntax.content
    dropped = [(content.open, "content_begin"), (content.close, "content_end")]
    dropped += [(text, "ignored") for text in content.ignore]
    outside = ["opening", "content"]
    for text, name in dropped:
        piece = text.strip()
        if not piece:
            continue
        machine.call_it(piece, name)
        is_prose = name == "content_begin" and not is_markup(piece)
        for state in _answer_starts(machine) if is_prose else outside:
            if not machine.waits_for(state, piece):
                machine.on(state, piece, "content" if text == content.open else state)
    if not content.stops:
        return
    outside += [name for name, state in machine.states.items() if state.get("may_end")]
    ended = machine.add("ended", "ended")
    for piece in content.stops:
        machine.call_it(piece, "stop")
        for state in outside:
            if not machine.waits_for(state, piece):
                machine.on(state, piece, ended)


def _answer_starts(machine: Machine) -> list[str]:
    """The states in which an answer is about to begin. Only there is "Answer:" markup."""
    if "reasoning" not in machine.states:
        return ["opening"]
    state = machine.add("after_reasoning", "content", peek=machine.states["opening"]["peek"])
    machine.states[state]["on"] = dict(machine.states["content"]["on"])
    for source in ("opening", "reasoning"):
        for move in machine.states[source]["on"].values():
            if move["to"] == "content":
                move["to"] = state
    return ["opening", state]


def writing_of(calls: CallSyntax) -> Json:
    """The `[writing]` table with which calls in this syntax are forced."""
    call = calls.call
    if "{name}" not in call:
        call = fill(call, id="functions.{name}:{index}")
    begin, _, end = call.partition(f"{{{calls.style}}}")
    before = calls.before
    after = calls.after
    if calls.opener_is_optional:  # Not every model of such a family has the markers.
        is_list = before.endswith("[")
        before = "[" if is_list else ""
        after = "]" if is_list else ""
    between = calls.between
    if calls.addressee is not None:  # The prompt has written the first call's head.
        head, name, rest = begin.partition("{name}")
        begin = name + rest
        between = None if between is None else between + head
    return {
        "before": before,
        "begin": begin,
        "arguments": calls.style,
        "end": end,
        "between": between,
        "after": after,
        "parameter": calls.parameter,
        "between_parameters": calls.between_parameters,
        "quote": calls.quote,
    }


def _amended(table: Json, changes: Json) -> Json:
    """A table with another laid over it. A transition is replaced whole, and `false` removes it."""
    result = dict(table)
    for key, change in changes.items():
        old = result.get(key)
        if not isinstance(old, dict) or not isinstance(change, dict):
            result[key] = change
        elif key == "on":
            result[key] = {name: move for name, move in (old | change).items() if move is not False}
        else:
            result[key] = _amended(old, change)
    return result
