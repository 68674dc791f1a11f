"""What is said when a model can't be loaded."""

import pytest

import workbench as wb
from tests.models.folders import edit_json, model_folder
from tests.support import user
from workbench.core.load_errors import explain_failure

BLAME = "complete model"


def caused_by(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.model
@pytest.mark.parametrize(
    ("backend", "package"),
    [("torchvision", "torchvision"), ("vision", "pillow"), ("mistral-common", "mistral-common")],
)
def test_transformers_own_words_for_a_missing_package(backend, package):
    from transformers.utils.import_utils import BACKENDS_MAPPING

    error = ImportError(BACKENDS_MAPPING[backend][1].format("TideProcessor"))
    assert str(explain_failure("m", error)) == (
        f"Loading m needs {package}, which is not installed. Run `pip install {package}`."
    )


@pytest.mark.model
def test_remote_code_that_imports_a_missing_package(tmp_path):
    model_folder(tmp_path)
    (tmp_path / "tides.py").write_text("import harbor_tides\n")
    edit_json(tmp_path / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "tides.T"]})
    with pytest.raises(wb.WorkbenchError, match=r"needs harbor-tides.*`pip install harbor-tides`"):
        wb.tokenize("a", tmp_path, trust_remote_code=True)


def test_a_package_that_is_installed_and_broken():
    error = caused_by(
        ModuleNotFoundError("Could not import module 'TideProcessor'."),
        RuntimeError("operator torchvision::nms does not exist"),
    )
    message = str(explain_failure("m", error))
    assert "The cause: operator torchvision::nms does not exist." in message
    assert "pip check" in message and BLAME not in message


def test_sentences_stay_whole_across_lines_and_past_the_limit():
    sentence = "The tide is\nhigh at " + "six, " * 40 + "or so."
    message = str(explain_failure("m", RuntimeError(f"\n{sentence} {sentence}")))
    assert message == f"Cannot load m: {' '.join(sentence.split())}"


@pytest.mark.model
def test_the_files_are_blamed_only_if_one_is_missing_or_damaged(tmp_path):
    model_folder(tmp_path)
    assert BLAME in wb.trace([user("Hi")], tmp_path).failure.message
    (tmp_path / "model.safetensors").write_text("<html>")
    assert BLAME in wb.trace([user("Hi")], tmp_path).failure.message
    edit_json(tmp_path / "config.json", model_type="tides")
    message = wb.trace([user("Hi")], tmp_path).failure.message
    assert "pip install --upgrade transformers" in message and BLAME not in message
