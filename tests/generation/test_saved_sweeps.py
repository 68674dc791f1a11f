"""Saving, opening and comparing sweeps. No model is needed."""

import json
from dataclasses import replace

import pytest

import workbench as wb
from tests.released.samples import CASES
from tests.released.test_stored import assert_holds
from workbench.profiling.sweep import Sweep


@pytest.fixture
def sweep():
    return wb.Profile.load(CASES / "sweep-v1.json")


def stored(name):
    return json.loads((CASES / name).read_bytes())


@pytest.mark.parametrize("name", ["sweep-v0.json", "sweep-v1.json"])
def test_every_value_of_a_saved_sweep_comes_back(name):
    opened = wb.Profile.load(CASES / name)
    assert opened == Sweep.load(CASES / name)
    assert_holds(opened.to_dict(), stored(name), "sweep")
    assert opened.profiles[1].metrics.generated_tokens.mean == 6


def test_a_sweep_is_saved_with_its_kind_and_version(sweep, tmp_path):
    sweep.save(tmp_path / "sweep.json")
    data = json.loads((tmp_path / "sweep.json").read_bytes())
    assert data["kind"] == "sweep"
    assert data["schema_version"] == 1
    assert wb.Profile.load(tmp_path / "sweep.json") == sweep


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"schema_version": 2}, "Upgrade"),
        ({"profiles": []}, "damaged at rows"),
        ({"axes": ["threads"]}, "damaged at rows"),
        ({"axes": 3}, "damaged at axes"),
    ],
)
def test_a_later_or_damaged_sweep_is_refused(change, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.Profile.from_saved(stored("sweep-v1.json") | change, "sweep.json")


def test_a_profiles_file_is_no_sweep():
    with pytest.raises(wb.WorkbenchError, match="not a saved sweep"):
        Sweep.load(CASES / "profile-v1.json")


def test_rows_are_compared_by_their_settings_not_their_order(sweep):
    reversed_sweep = replace(sweep, rows=sweep.rows[::-1], profiles=sweep.profiles[::-1])
    differences = sweep.compare(reversed_sweep).differences
    by_metric = {difference.metric: difference for difference in differences}
    assert all(difference.before == difference.after for difference in differences)
    assert by_metric["tpot_ms (batch_size=2)"].before == sweep.rows[1]["tpot_ms"]
    assert by_metric["tpot_ms (batch_size=2)"].settings == {"batch_size": 2}


def test_a_comparison_says_when_it_leaves_rows_out(sweep):
    faster = replace(sweep, rows=sweep.rows[:1], profiles=sweep.profiles[1:])
    comparison = sweep.compare(faster)
    verdicts = {difference.metric: difference.verdict for difference in comparison.differences}
    assert verdicts["tpot_ms (batch_size=1)"] == "lower"
    assert "tpot_ms (batch_size=2)" not in verdicts
    assert comparison.before.endswith("(1 of 2 rows)")
    assert "rows" not in comparison.after


def test_what_cannot_be_compared_is_refused(sweep):
    profile = sweep.profiles[0]
    with pytest.raises(wb.WorkbenchError, match="A sweep can't be compared with a profile"):
        sweep.compare(profile)
    with pytest.raises(wb.WorkbenchError, match="A profile can't be compared with a sweep"):
        profile.compare(sweep)
    other = replace(sweep, rows=[{"batch_size": 8}], profiles=[profile])
    with pytest.raises(wb.WorkbenchError, match=r"no setting in common.*batch_size=8"):
        sweep.compare(other)
