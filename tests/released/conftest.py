"""The tiny models, each saved to a folder once."""

import pytest

from tests.released import samples


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a model that always answers with `samples.ANSWER`."""
    folder = tmp_path_factory.mktemp("tiny")
    samples.save_text_model(folder)
    return str(folder)


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-vision")
    samples.save_vision_model(folder)
    return str(folder)
