"""The names in `workbench.__all__` and `workbench.widgets`."""

import doctest
import pkgutil

import pytest

import workbench as wb
from workbench import widgets

PUBLIC = [(wb, name) for name in wb.__all__] + [(widgets, name) for name in widgets.__all__]


def test_no_public_name_is_also_a_submodule():
    submodules = {module.name for module in pkgutil.iter_modules(wb.__path__)}
    assert not set(wb.__all__) & submodules
    assert sorted(wb._HOMES) == sorted(wb.__all__)


@pytest.mark.parametrize(("module", "name"), PUBLIC, ids=[name for _, name in PUBLIC])
def test_every_public_name_has_an_example(module, name):
    """pytest runs the examples themselves, as doctests."""
    examples = doctest.DocTestParser().get_examples(getattr(module, name).__doc__ or "")
    assert examples
    assert any(example.want for example in examples), "no example shows its output"
