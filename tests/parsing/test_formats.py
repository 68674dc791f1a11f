"""Users' own format files."""

import pytest

import workbench as wb
from tests.support import ROOT, calls_of
from workbench.parsing.formats.load import MIGRATIONS

OWN_FORMAT = (ROOT / "tests/cases/format-v1.toml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('begin = "name"', 'begin = "nme"', "unknown state 'nme'. Did you mean 'name'"),
        ('colon = "arguments"', 'colon = "content"', "'arguments' is unreachable"),
        ('"</call>"', '"<call>"', "clash"),
        ('text = "json"', 'text = "yaml"', "states.arguments.text"),
        ("[markers]", "[markers", "not valid TOML"),
        ("version = 1", "version = 3", "version"),
    ],
)
def test_a_faulty_format_is_explained(old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.parse("", OWN_FORMAT.replace(old, new))


def test_an_older_version_goes_through_its_migration(monkeypatch):
    def rename_tags(data):
        return {key.replace("tags", "markers"): value for key, value in data.items()}

    monkeypatch.setitem(MIGRATIONS, 0, rename_tags)
    older = OWN_FORMAT.replace("version = 1", "version = 0").replace("[markers]", "[tags]")
    assert calls_of(wb.parse("<call>tide:{}</call>", older).message) == [("tide", {})]
