"""Files that the release wrote still open, and every value in them comes back."""

import json

import pytest

import workbench as wb
from tests.released.samples import CASES
from tests.support import calls_of

TRACES = [
    "trace-v1.json",
    "trace-v1-llama-stack.json",
    "trace-v1-media.json",
    "trace-v1-proxied.json",
    "history-v1.json",
]
FILES = [*((wb.Trace, name) for name in TRACES), (wb.Profile, "profile-v1.json")]


def stored_values(name):
    """Return a file's values, without its version and the summary that the history lists."""
    data = json.loads((CASES / name).read_text("utf-8"))
    assert data.pop("schema_version") == 1
    data.pop("summary", None)
    return data


def child(value, key):
    """Return a record's field, or a mapping's item. JSON spells a numeric key as text."""
    if not hasattr(value, "keys"):
        return getattr(value, key)
    if key.isdecimal() and key not in value:
        return value[int(key)]
    return value[key]


def assert_holds(value, stored, path):
    """Assert that a record, or its JSON, has each stored value. It may have more keys."""
    if isinstance(stored, dict):
        for key, item in stored.items():
            assert_holds(child(value, key), item, f"{path}.{key}")
    elif isinstance(stored, list):
        assert len(value) == len(stored), path
        for index, item in enumerate(stored):
            assert_holds(value[index], item, f"{path}[{index}]")
    else:
        assert value == stored, path


@pytest.mark.parametrize(("kind", "name"), FILES)
def test_every_stored_value_comes_back(kind, name):
    record = kind.load(CASES / name)
    assert_holds(record, stored_values(name), "record")
    assert_holds(json.loads(record.to_json()), stored_values(name), "json")


@pytest.mark.parametrize(("kind", "name"), FILES)
def test_an_opened_file_can_be_saved_again_and_shown(kind, name, tmp_path):
    record = kind.load(str(CASES / name))
    record.save(tmp_path / "again.json")
    assert kind.load(tmp_path / "again.json") == record
    assert kind.from_saved(json.loads((CASES / name).read_bytes()), name) == record
    assert record.model in record.to_html()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_opens_in_the_encodings_that_windows_writes(encoding, tmp_path):
    original = CASES / "trace-v1-proxied.json"
    (tmp_path / "trace.json").write_text(original.read_text("utf-8"), encoding)
    assert wb.Trace.load(tmp_path / "trace.json") == wb.Trace.load(original)


def test_a_file_of_another_kind_or_a_later_version_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError):
        wb.Trace.load(CASES / "profile-v1.json")
    later = {**stored_values("profile-v1.json"), "schema_version": 999}
    (tmp_path / "later.json").write_text(json.dumps(later))
    with pytest.raises(wb.WorkbenchError):
        wb.Profile.load(tmp_path / "later.json")


def test_a_format_file_is_taken_as_a_path_and_as_text():
    path = CASES / "format-v1.toml"
    for given in (path, str(path), path.read_text("utf-8")):
        message = wb.parse('Wait.<call>tide:{"port": "Brest"}</call>', given).message
        assert message.content == "Wait."
        assert calls_of(message) == [("tide", {"port": "Brest"})]
