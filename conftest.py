"""What the tests and the docstrings' examples share. Each example runs in an empty folder."""

import tempfile

import pytest


def pytest_configure(config):
    """Give the whole run, doctests and child processes included, a cache folder of its own."""
    folder = tempfile.TemporaryDirectory(prefix="workbench-cache-")
    environment = pytest.MonkeyPatch()
    environment.setenv("WORKBENCH_CACHE_DIR", folder.name)
    environment.setenv("HF_DATASETS_CACHE", f"{folder.name}/datasets")
    environment.setenv("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reports each trainer otherwise.
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


def pytest_collection_modifyitems(items):
    for item in items:
        if isinstance(item, pytest.DoctestItem) and "SmolLM2" in item.dtest.docstring:
            item.add_marker(pytest.mark.model)


@pytest.fixture(autouse=True)
def _empty_folder_for_examples(request):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(folder)
