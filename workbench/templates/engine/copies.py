"""Which message a template's own copy of one stands for.

Some templates first rebuild the messages, as in `{'role': m.role, 'calls': m.tool_calls}`, and then
loop over the copies. The request's values inside a copy still know their paths.
"""

from collections.abc import Iterator
from itertools import islice

from workbench.protocol.messages import message_index
from workbench.templates.engine.functions import SafeNamespace
from workbench.templates.engine.inputs import Fields, Items
from workbench.templates.engine.traced import Scope, Traced

_MOST_VALUES = 200  # This runs for each turn of a loop, so it looks at no more of a copy.


def scope_of_copy(copy: object) -> Scope | None:
    """The scope of the one message whose values a container holds, or else None."""
    if type(copy) not in (dict, list, tuple, SafeNamespace):
        return None
    paths = [path for path in _paths_in(copy) if path.startswith("messages[")]
    # A tool's turn may repeat the name of its call, so calls decide only when nothing else does.
    own_paths = [path for path in paths if "].tool_calls" not in path]
    indexes = set(map(message_index, own_paths or paths))
    if len(indexes) != 1:
        return None
    (index,) = indexes
    return Scope(index, f"messages[{index}]")


def _paths_in(container: object) -> Iterator[str]:
    """The paths of the request's values in a container, the outermost first."""
    values = [container]
    for value in islice(values, _MOST_VALUES):  # The list grows as containers are opened.
        if type(value) is SafeNamespace:
            values.append(object.__getattribute__(value, "_Namespace__attrs"))
        elif isinstance(value, Fields | Items):
            yield value._path
        elif isinstance(value, Traced):
            yield from (path for _, _, path, _ in value._pieces[:_MOST_VALUES] if path)
        elif isinstance(value, dict):
            values += islice(value.values(), _MOST_VALUES)
        elif isinstance(value, list | tuple):
            values += value[:_MOST_VALUES]
