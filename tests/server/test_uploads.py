"""Media that the app's page uploads once, and the references to them."""

import json
import os

import pytest
from starlette.testclient import TestClient

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.server import uploads
from workbench.server.app import guarded_app
from workbench.server.settings import Settings

PHOTO = "data:image/jpeg;base64," + "A" * 30_000


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    app = guarded_app(Settings())
    app.router.routes += uploads.ROUTES
    return TestClient(app, base_url="http://127.0.0.1")


def test_an_upload_comes_back_byte_for_byte_and_only_as_text(client):
    reference = client.post("/uploads", params={"name": '../my "1".jpg'}, content=PHOTO).text
    assert reference.endswith("/.._my_1_.jpg")
    text = json.dumps({"url": reference, "quoted": json.dumps(reference)})
    assert json.loads(uploads.inlined(text)) == {"url": PHOTO, "quoted": json.dumps(reference)}
    assert json.loads(uploads.with_file_names(text))["url"] == ".._my_1_.jpg"
    answer = client.get(f"/uploads/{reference.removeprefix('upload:')}")
    assert (answer.text, answer.headers["content-type"]) == (PHOTO, "text/plain; charset=utf-8")


def test_only_long_data_urls_become_references(client):
    text = json.dumps([PHOTO, PHOTO[:100], f"See {PHOTO}"])
    short = uploads.referenced(text)
    assert json.loads(short)[0].startswith("upload:")
    assert json.loads(short)[1:] == json.loads(text)[1:]
    assert uploads.inlined(short) == text


def test_bad_uploads_are_refused(client, monkeypatch):
    assert "base64 data URL" in client.post("/uploads", content="<script>").text
    assert client.post("/uploads", content=f'{PHOTO}", "more').status_code == 400
    assert client.get("/uploads/history/index").status_code == 404
    from_a_page = client.post("/uploads", content=PHOTO, headers={"Origin": "http://localhost:1"})
    assert from_a_page.status_code == 403
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    assert client.post("/uploads", content=PHOTO).status_code == 413


def test_the_upload_that_was_used_longest_ago_makes_room(client, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UPLOADS_BYTES", 70_000)
    used, unused = (uploads.referenced(json.dumps(PHOTO + ending)) for ending in "BC")
    for path in (tmp_path / "uploads").iterdir():
        os.utime(path, (0, 0))
    uploads.inlined(used)
    uploads.referenced(json.dumps(PHOTO))
    assert uploads.inlined(used) == json.dumps(PHOTO + "B")
    with pytest.raises(WorkbenchError, match=r"image\.jpeg is not on this server any more"):
        uploads.inlined(unused)
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    with pytest.raises(WorkbenchError, match="media are over"):
        uploads.inlined(used * 4)
