"""A format's data as TOML that is easy to read and to edit."""

import tomlkit

from workbench.core.values import Json


def toml_of(data: Json) -> str:
    """The TOML text of a format file's data."""
    return tomlkit.dumps(_styled(data))


def with_tables(text: str, tables: Json) -> str:
    """TOML text with these tables in place of its own. Its comments stay."""
    document = tomlkit.parse(text)
    document.update(_styled(tables))
    return document.as_string()


def _styled(table: Json) -> Json:
    """The table with each text in the quotes in which it needs the fewest escapes."""
    styled: Json = {}
    for key, value in table.items():
        if isinstance(value, dict):
            styled[key] = _styled(value)
        elif isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
            styled[key] = tomlkit.string(value, literal=True)
        else:
            styled[key] = value
    return styled
