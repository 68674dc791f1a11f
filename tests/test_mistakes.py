"""A slip in calling the API gives an error that names it."""

from pathlib import Path

import pytest

import workbench as wb
from tests.support import user
from workbench.cli import main
from workbench.core.write import write_atomically

CHAT = [user("a")]
SOURCE = "{{ messages[0].content }}"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: wb.Template(Path("a.jinja")), "Template.load takes a path"),
        (lambda: wb.Template.load(None), "takes a path or a Hub id"),
        (lambda: wb.render(CHAT, None), "NoneType is no template"),
        (lambda: wb.parse("hermes", "Two\nlines."), "There is no format 'Two"),
        (lambda: wb.parse("a", 3), "not int"),
        (lambda: wb.StreamParser("hermes").feed(b"a"), "not bytes"),
        (lambda: wb.audit([CHAT], None, max_length="64"), "max_length is '64'"),
        (lambda: wb.audit([CHAT], None, mode="answer"), "mode 'answer' is unknown"),
        (lambda: wb.profile(CHAT, runs="2"), "runs is '2'"),
        (lambda: wb.compare_prefix(CHAT, None, block_size=0), "block_size is 0"),
    ],
)
def test_wrong_arguments(call, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        call()


def test_labels_are_never_silently_ignored(capsys):
    assert main(["tokens", "ids.json", "--text", "--model", "m", "--labels", "labels.json"]) == 2
    assert "--labels" in capsys.readouterr().err


def test_half_of_a_character_is_shown_but_not_written(tmp_path):
    prompt = wb.render([user("a\ud83db")], SOURCE)
    assert b"a\\ud83db" in prompt.to_html().encode()
    with pytest.raises(wb.WorkbenchError, match="half of a character"):
        write_atomically(tmp_path / "a.json", prompt.to_json())
    assert not list(tmp_path.iterdir())
