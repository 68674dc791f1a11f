"""`profile`, `sweep` and `audit` as released, with each of their arguments."""

import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import CASES, DATASET, QUESTION, SERVED_DELTAS, TEMPLATE, USAGE
from tests.servers import Script, scripted_server
from tests.support import codes, only

SHORT = {"messages": QUESTION, "max_tokens": 3}
PADDED = "12345" + TEMPLATE
ONCE = {"runs": 1, "warmup": 0}


def csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)))


def test_a_profiles_tables_figure_and_comparison(tmp_path):
    profile = wb.Profile.load(path=CASES / "profile-v1.json")
    mean_ms = profile.metrics.ttft_ms.mean
    assert profile.to_dataframe().loc["ttft_ms", "mean"] == mean_ms
    profile.to_csv(path=tmp_path / "profile.csv")
    rows = csv_rows(tmp_path / "profile.csv")
    surface.assert_columns_kept("profile.csv", rows[0])
    assert {row["metric"]: float(row["mean"]) for row in rows}["ttft_ms"] == mean_ms
    profile.to_chrome_trace(path=tmp_path / "chrome.json")
    surface.assert_keys_kept("chrome trace", json.loads((tmp_path / "chrome.json").read_bytes()))
    assert profile.figure().axes
    difference = profile.compare(after=profile).differences[0]
    assert difference.ratio == 1
    assert difference.verdict == "within noise"


def test_metrics_by_name_and_as_attributes():
    metrics = wb.Profile.load(CASES / "profile-v1.json").metrics
    assert metrics["ttft_ms"] is metrics.ttft_ms
    assert not hasattr(metrics, "image_slices")
    assert metrics.ttft_ms.of(values=[1, 3]).p50 == 2
    run = metrics.of(samples={"ttft_ms": [1, 3]})
    assert metrics.pooled(runs=[run, run]).ttft_ms.samples == [1, 3, 1, 3]


def test_a_profile_of_a_server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-test")
    script = Script(SERVED_DELTAS, usage=USAGE)
    with scripted_server(script) as url:
        profile = wb.profile(SHORT, url=url, runs=2, warmup=1, concurrency=2)
    assert len(script.requests) == 5
    assert script.requests[0][0]["Authorization"] == "Bearer key-of-the-test"
    assert profile.model == "served"
    assert profile.settings["concurrency"] == 2
    surface.assert_keys_kept("profile of a server", profile.to_dict())


@pytest.mark.model
def test_a_profile_of_a_model(model):
    steps = []
    profile = wb.profile(
        request=SHORT, model=model, template=PADDED, progress=lambda *step: steps.append(step)
    )
    assert profile.runs == 3
    assert steps[-1] == (4, 4)
    assert profile.metrics.input_tokens.mean == 13
    assert profile.metrics.generated_tokens.mean == 3
    assert profile.operators is None


@pytest.mark.model
def test_a_compiled_profile(model):
    import torch

    # The static cache is still used. Real compilation takes most of a minute.
    with torch.compiler.set_stance("force_eager"):
        profile = wb.profile(SHORT, wb.Pipeline(model), compile=True, runs=1)
    assert "compilation" in profile.cold_ms


@pytest.mark.model
def test_a_sweep(model, tmp_path):
    steps = []
    sweep = wb.sweep(
        request=SHORT,
        model=model,
        runs=2,
        warmup=0,
        template=PADDED,
        progress=lambda *step: steps.append(step),
        batch_size=[1, 2],
    )
    assert sweep.axes == ["batch_size"]
    assert [row["batch_size"] for row in sweep.rows] == [1, 2]
    assert [row["input_tokens"] for row in sweep.rows] == [13, 13]
    assert [profile.runs for profile in sweep.profiles] == [2, 2]
    assert steps[-1] == (4, 4)
    assert sweep.figure().axes
    sweep.to_csv(path=tmp_path / "sweep.csv")
    surface.assert_columns_kept("sweep.csv", csv_rows(tmp_path / "sweep.csv")[0])


@pytest.mark.model
def test_every_axis_of_a_sweep(model):
    settings = {
        "dtype": "float32",
        "attention": "eager",
        "compile": False,
        "threads": 1,
        "image_tiling": False,
        "prompt_tokens": 12,
        "batch_size": 1,
    }
    axes = {name: [value] for name, value in settings.items()}
    (row,) = wb.sweep(SHORT, model, **ONCE, **axes).rows
    assert settings.items() <= row.items()


@pytest.mark.model
def test_profiles_and_sweeps_follow_a_media_policy(vision_model, tmp_path):
    (tmp_path / "red.png").write_bytes(samples.png_bytes())
    request = samples.request_with(samples.image_part("red.png"))
    policy = wb.MediaPolicy(folder=tmp_path)
    profile = wb.profile(request, vision_model, media=policy, **ONCE)
    assert profile.metrics.prepare_embeddings_ms.mean > 0
    assert len(wb.sweep(request, vision_model, media=policy, threads=[1], **ONCE).rows) == 1


@pytest.mark.model
def test_each_can_be_cancelled(model):
    cancel = threading.Event()
    cancel.set()
    assert wb.profile(SHORT, model, cancel=cancel).runs == 0
    assert wb.sweep(SHORT, model, cancel=cancel, threads=[1]).rows == []
    assert not wb.audit(DATASET * 100, model, cancel=cancel, workers=1).complete


@pytest.mark.model
def test_an_audit(model, tmp_path):
    audit = wb.audit(
        dataset=DATASET,
        model=model,
        max_length=16,
        output=tmp_path / "rows.csv",
        workers=1,
        trust_remote_code=True,
    )
    assert audit.rows == 3
    assert audit.clean_rows == 1
    assert audit.tokens == 13 + 36
    assert audit.kept_tokens == 13 + 16
    assert audit.rates == {"marker-leak": 1}
    cause = only(audit, "truncated-answer")
    assert cause.lines == [2]
    assert cause.message == cause.examples[2]
    assert audit.trace(line=1).prompt.text.endswith("Six.<|end|>")
    assert audit.trace(3).format == "hermes"
    assert audit.figure().axes
    rows = csv_rows(tmp_path / "rows.csv")
    surface.assert_columns_kept("audit.csv", rows[0])
    assert [row["codes"] for row in rows] == ["", "truncated-answer", "marker-leak"]
    surface.assert_kept("values", "audit kinds", audit.kinds)


@pytest.mark.model
def test_an_audit_reports_its_progress(model):
    counts = []
    wb.audit(DATASET * 100, model, workers=1, progress=lambda rows, _: counts.append(rows))
    assert 0 < counts[0] < 300


@pytest.mark.model
def test_an_audit_with_overrides_on_an_executor(model):
    rows = [DATASET[0], {"output": "Hm.</think><tool_call>"}]
    with ThreadPoolExecutor(1) as executor:
        audit = wb.audit(
            rows, model, template=PADDED, format="think", thinking=True, scheduler=executor
        )
    assert audit.tokens == 5 + 13
    assert "unopened-reasoning" not in codes(audit)
    assert audit.trace(2).message.content == "<tool_call>"
