"""The names of the columns that an audit reads, and the user's own names for them."""

from collections.abc import Iterable, Mapping

from workbench.core.errors import WorkbenchError
from workbench.core.text import listing, suggestion
from workbench.core.values import Json

_WHOLE_LAYOUTS = (
    {"messages"},
    {"conversations"},
    {"text"},
    {"input_ids"},
    {"prompt", "completion"},
    {"question", "answer"},
    {"user", "assistant"},
    {"instruction", "output"},
    {"prompt", "response"},
    {"query", "answers"},
    {"prompt", "chosen", "rejected"},
)
_MAIN_NAMES = frozenset[str]().union(*_WHOLE_LAYOUTS, ["chat"])
_MESSAGE_KEYS = ("role", "content")
_FURTHER_NAMES = ("system", "input", "context", "history", "tools", "chat_template_kwargs")
KNOWN_NAMES = _MAIN_NAMES.union(_FURTHER_NAMES, ["labels", "completion_mask", "assistant_masks"])

_ID_NAMES = ("id", "uuid", "uid", "_id", "custom_id", "row_id", "example_id", "sample_id")
_MOST_LISTED = 12


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    """The mapping that texts such as `prompt=Frage` spell."""
    columns = {}
    for pair in pairs:
        name, _, theirs = pair.partition("=")
        if not name.strip() or not theirs.strip():
            raise WorkbenchError(
                f"{pair!r} maps no column. Write our name, then yours, as in prompt=question."
            )
        columns[name.strip()] = theirs.strip()
    return columns


def checked_columns(columns: object) -> dict[str, str]:
    """A copy of a mapping from our names to the dataset's. Any other value is refused."""
    if not isinstance(columns, Mapping) or not all(isinstance(v, str) for v in columns.values()):
        raise WorkbenchError(
            f"columns is {columns!r}. Map our names to yours, as in {{'prompt': 'question'}}."
        )
    known = sorted([*KNOWN_NAMES, *_MESSAGE_KEYS])
    for name, theirs in columns.items():
        if name in known:
            continue
        advice = suggestion(str(name), known)
        if theirs in known:
            advice = f"Put our name first, as in {theirs}={name}."
        raise WorkbenchError(f"An audit reads no column {name!r}. {advice}")
    return dict(columns)


def own_names(columns: Mapping[str, str], id_column: str | None) -> set[str]:
    """The dataset's columns that the user has named."""
    return {*columns.values(), *filter(None, [id_column])}


def require_columns(
    columns: Mapping[str, str], id_column: str | None, rows: list[Mapping[str, object]]
) -> None:
    """Refuse a name that none of the first rows has. Only some rows may have tools or the like."""
    wanted = [theirs for name, theirs in columns.items() if name in _MAIN_NAMES]
    if id_column is not None:
        wanted.append(id_column)
    for name in wanted:
        if rows and all(name not in row and cell(row, name) is None for row in rows):
            present = list(dict.fromkeys(str(key) for row in rows for key in row))
            raise WorkbenchError(
                f"The first rows have no column {name!r}. "
                f"They have {listing(present, _MOST_LISTED) or 'none'}."
            )


def find_id_column(rows: list[Mapping[str, object]]) -> str | None:
    """The column that has one of the usual names for an id, if there is one."""
    present = {key.lower(): key for row in rows for key in row if isinstance(key, str)}
    return next((present[name] for name in _ID_NAMES if name in present), None)


def cell(row: Mapping[str, object], name: str) -> object:
    """A column's value, or None. Dots in a name that no column has lead into nested objects."""
    if name in row:
        return row[name]
    value: object = row
    for key in name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def renamed(row: Mapping[str, object], columns: Mapping[str, str]) -> Json:
    """A row under our names. If the mapped columns make an example, no other column does."""
    hidden = set(columns.values())
    if any(layout <= columns.keys() for layout in _WHOLE_LAYOUTS):
        hidden |= _MAIN_NAMES
    mapped: Json = {key: value for key, value in row.items() if key not in hidden}
    keys = {theirs: name for name, theirs in columns.items() if name in _MESSAGE_KEYS}
    for name, theirs in columns.items():
        if name not in _MESSAGE_KEYS:
            mapped[name] = cell(row, theirs)
    if keys:
        for name in _MAIN_NAMES.intersection(mapped):
            mapped[name] = _with_message_keys(mapped[name], keys)
    return mapped


def _with_message_keys(turns: object, keys: Mapping[str, str]) -> object:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        return turns
    return [{keys.get(key, key): value for key, value in turn.items()} for turn in turns]
