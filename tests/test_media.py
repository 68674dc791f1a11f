import asyncio
import base64
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.pictures import circle, data_url, encoded, film, part, tone
from tests.servers import QuietHandler, http_server
from tests.support import user
from workbench.core import limits
from workbench.generation.local.tensors import decode_tensors
from workbench.media.load import Loader
from workbench.media.tracker import Tracker

PNG = encoded(circle("red"))


def load(*parts, loader=None, **policy):
    policy = wb.MediaPolicy(**policy)
    return (loader or Loader(decode_tensors)).load(Tracker([user([each]) for each in parts], policy), policy)


def refusal(*parts, **policy):
    with pytest.raises(wb.WorkbenchError, match=r"messages\[\d\]\.content\[0\]") as caught:
        load(*parts, **policy)
    return str(caught.value)


@pytest.fixture(scope="module")
def site():
    together = threading.Barrier(3, timeout=5)

    class Handler(QuietHandler):
        def do_GET(self):
            elsewhere = f"http://localhost:{self.server.server_port}/image"
            if target := {
                "/moved": "/image",
                "/away": elsewhere,
                "/loop": "/loop",
                "/file": "file:///image",
            }.get(self.path):
                return self.reply(302, Location=target)
            if self.path == "/together":
                together.wait()
            time.sleep(0.5 * (self.path == "/slow"))
            return (
                self.reply(404)
                if self.path == "/missing"
                else self.reply(200, b"<html>" if self.path == "/page" else PNG)
            )

    with http_server(Handler) as url:
        yield url


def test_urls_need_an_allowed_domain_on_every_redirect(site):
    allowed = {"trusted": False, "domains": ["127.0.0.1"]}
    assert load(part(f"{site}/moved"), **allowed)[0].item.size == (240, 180)
    assert "'127.0.0.1' is not allowed" in refusal(part(f"{site}/image"), trusted=False)
    assert "'localhost' is not allowed" in refusal(part(f"{site}/away"), **allowed)
    assert "unsupported protocol" in refusal(part(f"{site}/file"), **allowed)


@pytest.mark.parametrize(
    ("path", "limit", "message"),
    [("loop", {}, "redirects"), ("missing", {}, "404"), ("page", {}, "not an image"), ("image", {"MEDIA_BYTES": 100}, "over the limit"),
     ("slow", {"MEDIA_SECONDS": 0.1}, "0.1 s"), ("image", {"IMAGE_PIXELS": 100}, "pixels")],
)  # fmt: skip
def test_refusals_of_a_download(site, monkeypatch, path, limit, message):
    for name, value in limit.items():
        monkeypatch.setattr(limits, name, value)
    assert message in refusal(part(f"{site}/{path}"))


def test_both_paths_fetch_concurrently(site):
    tracker, policy = (
        Tracker([user([part(f"{site}/together")] * 3)], wb.MediaPolicy()),
        wb.MediaPolicy(),
    )
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(asyncio.run, Loader(decode_tensors).load_async(tracker, policy)).result()) == 3
    assert len(Loader(decode_tensors).load(tracker, policy)) == 3


def test_files_only_under_the_allowed_folder(tmp_path):
    (inside := tmp_path / "allowed").mkdir()
    for path in (inside / "a.png", tmp_path / "secret.png"):
        path.write_bytes(PNG)
    (inside / "link.png").symlink_to(tmp_path / "secret.png")
    assert load(part((inside / "a.png").as_uri()), part("a.png"), trusted=False, folder=inside)
    assert "not allowed" in refusal(part(str(inside / "a.png")), trusted=False)
    for name in ("link.png", "../secret.png", str(tmp_path / "secret.png")):
        assert "outside the allowed folder" in refusal(part(name), trusted=False, folder=inside)


def test_refusals_of_the_request_itself():
    embeds = {"type": "image_embeds", "image_embeds": "AAAA"}
    assert "2 image parts found, 1 allowed" in refusal(
        part(PNG), part(PNG), per_request={"image": 1}
    )
    assert (
        "messages[0].content[0] is a raw image and messages[1].content[0] is embeddings"
        in refusal(part(PNG), embeds)
    )
    assert "unless enabled" in refusal(embeds)
    assert "'prompt_embeds' are not supported" in refusal({"type": "prompt_embeds"})
    assert "base64 is broken" in refusal(part("data:image/png;base64,@@"))
    assert "damaged" in refusal(part(PNG[:200]))
    assert "scheme 'ftp'" in refusal(part("ftp://127.0.0.1/a.png"))


def test_a_uuid_stands_for_an_item_seen_before():
    loader, known = Loader(decode_tensors), {"type": "image_url", "image_url": None, "uuid": "a"}
    first, second = load(part(PNG, uuid="a"), known, loader=loader)
    assert first.digest == second.digest == load(known, loader=loader)[0].digest
    assert "has been seen" in refusal(known)
    tracker = Tracker([user([part(PNG), known])], wb.MediaPolicy())
    assert (tracker.uuids(), list(tracker.placeholders({"image": "<|image_{n}|>"}).values())) == (
        {"image": [None, "a"]},
        ["<|image_1|>", "<|image_2|>"],
    )


def test_images_come_out_as_a_person_sees_them():
    def seen(image, kind="PNG", **options):
        return load(part(encoded(image, kind, **options)))[0].data[0]

    exif, palette = Image.Exif(), Image.new("P", (1, 1))
    exif[274] = 6
    palette.putpalette([9, 9, 9])
    assert seen(Image.new("RGB", (4, 2)), "JPEG", exif=exif).size == (2, 4)
    assert (
        seen(Image.new("RGBA", (1, 1))).getpixel((0, 0))
        == seen(palette, transparency=0).getpixel((0, 0))
        == (255, 255, 255)
    )
    assert (
        seen(Image.new("I;16", (1, 1), 32896)).getpixel((0, 0))
        == seen(Image.new("L", (1, 1), 128)).getpixel((0, 0))
        == (128, 128, 128)
    )
    assert seen(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "TIFF").getpixel((0, 0)) == (255, 0, 0)


def test_audio_is_resampled_and_video_is_sampled(monkeypatch):
    sound = {
        "type": "input_audio",
        "input_audio": {"data": base64.b64encode(tone(1)).decode(), "format": "wav"},
    }
    samples = load(sound)[0].data
    assert (len(samples), np.abs(np.fft.rfft(samples)).argmax()) == (16_000, 440)
    video = part(
        film([Image.new("RGB", (64, 48), (20 * index,) * 3) for index in range(9)]), "video_url"
    )
    assert [
        round(frame.getpixel((0, 0))[0] / 20) for frame in load(video, video_frames=3)[0].data
    ] == [0, 4, 8]
    monkeypatch.setattr(limits, "VIDEO_FRAMES", 5)
    monkeypatch.setattr(limits, "AUDIO_SECONDS", 0.5)
    assert "9 frames, over the limit" in refusal(video)
    assert "over the limit" in refusal(sound)
    assert "cannot be decoded" in refusal(part(data_url(b"#EXTM3U\n#EXTINF:1\na.wav"), "audio_url"))


def test_embeddings_load_without_running_pickle_code(tmp_path):
    import torch

    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    def embeds(value):
        buffer = io.BytesIO()
        torch.save(value, buffer)
        return {
            "type": "image_embeds",
            "image_embeds": base64.b64encode(buffer.getvalue()).decode(),
        }

    assert load(embeds(torch.ones(2, 3)), embeddings=True)[0].data["image_embeds"].shape == (2, 3)
    assert "Pickled objects are refused" in refusal(embeds(Touches()), embeddings=True)
    assert not (tmp_path / "ran").exists()
