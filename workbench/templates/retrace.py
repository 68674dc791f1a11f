"""A chat as plain values for a tokenizer's code, and what the code hands on as a chat again."""

from collections.abc import Iterator
from typing import Any

from workbench.core.text import count, listing
from workbench.core.values import Json
from workbench.templates.chat import REASONING_FIELDS, Chat, with_reasoning_aliases
from workbench.templates.code_call import OPTIONS
from workbench.templates.engine.inputs import Fields, Items, fields, items
from workbench.templates.engine.traced import Scope, Traced, carry, pieces_of
from workbench.templates.relocate import Leaf, leaves_of, with_origins

_TOOL_TEXTS = ("name", "description")


def plain(value: Any) -> Any:
    """A traced value as plain JSON."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in dict.items(value)}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, bool) or value is None:
        return value
    return int(value) if isinstance(value, int) else float(value)


def plain_messages(chat: Chat, null_keys: dict[str, list[str]]) -> list[Json]:
    """The messages as a caller would give them: with their nulls, and no aliases of reasoning."""
    messages = []
    for message in chat.messages:
        given = {key: value for key, value in dict.items(message) if not _is_alias(key, value)}
        nulls = [key for key in null_keys.get(message._path, ()) if key not in given]
        messages.append(plain(given) | dict.fromkeys(nulls))
    return messages


def _is_alias(key: str, value: object) -> bool:
    if key not in REASONING_FIELDS or not isinstance(value, str):
        return False
    return not all(str(path).endswith(f".{key}") for _, _, path, _ in pieces_of(value))


def request_leaves(chat: Chat) -> list[Leaf]:
    """The chat's texts that show where each message, tool and document went."""
    leaves = [
        *leaves_of(chat.messages),
        *sorted(leaves_of(chat.tools, _TOOL_TEXTS), key=_search_order),
        *leaves_of(chat.variables.get("documents")),
    ]
    return list({(leaf.path, leaf.text): leaf for leaf in leaves}.values())


def _search_order(leaf: Leaf) -> tuple[int, int]:
    """A tool's own texts go before its parameters', and a name after a text that may hold it."""
    return leaf.path.count("."), -len(leaf.text)


class Retraced:
    """The arguments that code handed to transformers, with the origins that can be found again."""

    def __init__(self, given: Chat, arguments: Json) -> None:
        self._given = given
        self._arguments = arguments
        self._messages = [
            {key: value for key, value in message.items() if value is not None}
            for message in arguments["conversation"]
        ]
        kept_texts = set(_texts_in(self._messages))
        self._loose = [leaf for leaf in request_leaves(given) if leaf.text not in kept_texts]

    def chat(self) -> Chat:
        """The chat that the template was really given."""
        given = self._given
        arguments = self._arguments
        variables = {name: text for name, text in given.variables.items() if _is_token(name)}
        for name, value in arguments.items():
            if name not in OPTIONS or name == "documents":
                variables[name] = self._traced(value, given.variables.get(name))
        messages = self._traced(self._messages, given.messages)
        for index, message in enumerate(messages):
            if not isinstance(message, Fields):  # The code added it.
                message = fields(message, "messages", None)
            messages[index] = with_reasoning_aliases(message)
        return Chat(
            messages,
            self._traced(arguments.get("tools"), given.tools),
            variables,
            generation_prompt=bool(arguments.get("add_generation_prompt")),
            continued=arguments.get("continue_final_message", False),
            is_plain=False,
        )

    def changes(self, messages: list[Json], options: Json) -> list[str]:
        """What the code did to the arguments that it got, as verb phrases."""
        arguments = self._arguments
        phrases = [
            _change("messages", messages, arguments["conversation"]),
            _change("tools", options.get("tools") or [], arguments.get("tools") or []),
        ]
        names = sorted({*arguments, *options} - OPTIONS)
        changed = [name for name in names if arguments.get(name) != options.get(name)]
        if changed:
            phrases.append(f"sets the template's {listing(changed)}")
        if arguments.get("chat_template") not in (None, options.get("chat_template")):
            phrases.append("chooses another template")
        return [phrase for phrase in phrases if phrase]

    def _traced(self, value: Any, original: Any) -> Any:
        """A value with the origins of the one that it was made from, which may be None."""
        if isinstance(value, str):
            return self._traced_text(value, original)
        if isinstance(value, dict):
            if not isinstance(original, Fields):
                return {key: self._traced(item, None) for key, item in value.items()}
            pairs = [(key, self._traced(item, original.get(key))) for key, item in value.items()]
            return fields(pairs, original._path, original._scope)
        if isinstance(value, list):
            if not isinstance(original, Items):
                return [self._traced(item, None) for item in value]
            traced = map(self._traced, value, _counterparts(value, original))
            return items(traced, original._path, original._scope)
        if isinstance(value, int | float) and plain(value) == original:
            return original if type(plain(original)) is type(value) else value
        return value

    def _traced_text(self, text: str, original: object) -> str:
        if isinstance(original, Traced) and text == original:
            return original
        own = list(leaves_of(original))
        others = [leaf for leaf in self._loose if leaf not in own]
        traced = with_origins(text, [*own, *others])
        paths = [path for _, _, path, _ in pieces_of(traced) if path]
        if isinstance(original, Traced) and original and not paths:
            return carry(text, original)
        if original is None and paths and all(path.startswith("tools") for path in paths):
            return with_origins(text, others, Scope(None, "tools"))  # All of it describes tools.
        return traced


def _is_token(name: str) -> bool:
    return name.endswith("_token")


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _counterparts(values: list[Any], originals: Items) -> list[Any]:
    """For each value, the original that equals it, or else the next of its kind, or None."""
    unused = [(_without_aliases(plain(original)), original) for original in originals]
    found: list[Any] = [None] * len(values)
    for key in (_without_aliases, _kind_of):
        for index, value in enumerate(values):
            if found[index] is not None:
                continue
            wanted = key(value)
            match = next((at for at, (old, _) in enumerate(unused) if key(old) == wanted), None)
            if match is not None:
                _, found[index] = unused.pop(match)
    return found


def _without_aliases(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if key not in REASONING_FIELDS}


def _kind_of(value: object) -> object:
    """What stays the same when code edits a message, a part, a call or a tool."""
    if not isinstance(value, dict):
        return type(value)
    function = value.get("function")
    name = function.get("name") if isinstance(function, dict) else None
    return value.get("role"), value.get("type"), name


def _change(name: str, before: list[Json], after: list[Json]) -> str:
    """What happened to a list, as a verb phrase. It is empty if nothing did."""
    if repr(before) == repr(after):
        return ""
    if before == after:
        return f"reorders the keys of the {name}"
    if len(before) != len(after):
        verb = "adds" if len(after) > len(before) else "removes"
        return f"{verb} {count(abs(len(after) - len(before)), name.removesuffix('s'))}"
    if all(item in before for item in after):
        return f"reorders the {name}"
    return f"changes the {name}"
