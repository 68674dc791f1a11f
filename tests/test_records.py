"""Stored records: versions and migrations."""

import json
from dataclasses import dataclass
from typing import ClassVar

import pytest

import workbench as wb
from workbench.core.record import Stored


@dataclass(frozen=True)
class Tide(Stored):
    view = "Tide"
    kind = "tide"
    version = 3
    migrations: ClassVar = {
        1: lambda data: {"metres": data["feet"] * 0.3},
        2: lambda data: {"centimetres": round(data["metres"] * 100)},
    }

    centimetres: int


def saved(tmp_path, **data):
    path = tmp_path / "tide.json"
    path.write_text(json.dumps({"kind": "tide", **data}))
    return path


@pytest.mark.parametrize(
    "data",
    [
        {"schema_version": 1, "feet": 10},
        {"schema_version": 2, "metres": 3},
        {"schema_version": 3, "centimetres": 300},
    ],
)
def test_each_version_goes_through_the_migrations_after_it(tmp_path, data):
    tide = Tide.load(saved(tmp_path, **data))
    assert tide.to_dict() == {"schema_version": 3, "kind": "tide", "centimetres": 300}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"schema_version": 4}, "Upgrade"),
        ({"schema_version": [3]}, "Upgrade"),
        ({}, "not a saved tide"),
        ({"schema_version": 3, "kind": "trace"}, "not a saved tide"),
        ({"schema_version": 3, "centimetres": "high"}, "damaged at centimetres"),
        ({"schema_version": 1}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(tmp_path, data, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        Tide.load(saved(tmp_path, **data))
