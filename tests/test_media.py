"""Fetching and decoding a request's media, and refusing what is not allowed."""

import base64
import io
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from PIL import ExifTags, Image

import workbench as wb
from tests.pictures import circle, data_url, encoded, film, part, tone
from tests.servers import QuietHandler, http_server
from tests.support import ROOT, user
from workbench.core import limits
from workbench.generation.local.tensors import decode_tensors
from workbench.media.load import Loader
from workbench.media.tracker import Tracker

PNG = encoded(circle("red"))
EMBEDS = {"type": "image_embeds", "image_embeds": "AAAA"}
ONLY_UUID = {"type": "image_url", "image_url": None, "uuid": "a"}


def load(*parts, loader=None, **settings):
    """Load each part from a message of its own."""
    policy = wb.MediaPolicy(**settings)
    tracker = Tracker([user([item]) for item in parts], policy)
    loader = loader or Loader(decode_tensors)
    return loader.load(tracker, policy)


def error_of(*parts, **settings):
    with pytest.raises(wb.WorkbenchError, match=r"messages\[\d\]\.content\[0\]") as caught:
        load(*parts, **settings)
    return caught.value


def refusal(*parts, **settings):
    """The message of an error that blames the client."""
    error = error_of(*parts, **settings)
    assert error.blame == "client"
    return str(error)


@pytest.fixture(scope="module")
def site():
    together = threading.Barrier(3, timeout=5)

    class Handler(QuietHandler):
        def do_GET(self):
            redirects = {
                "/moved": "/image",
                "/away": f"http://localhost:{self.server.server_port}/image",
                "/loop": "/loop",
                "/file": "file:///image",
            }
            if self.path in redirects:
                return self.reply(302, Location=redirects[self.path])
            if self.path == "/missing":
                return self.reply(404)
            if self.path == "/down":
                return self.reply(503)
            if self.path == "/page":
                return self.reply(200, b"<html>")
            if self.path == "/together":
                together.wait()
            if self.path == "/slow":
                time.sleep(0.5)
            return self.reply(200, PNG)

    with http_server(Handler) as url:
        yield url


def test_urls_need_an_allowed_domain_on_every_redirect(site):
    allowed = {"trusted": False, "domains": ["127.0.0.1"]}
    (moved,) = load(part(f"{site}/moved"), **allowed)
    assert moved.item.size == (240, 180)
    assert "'127.0.0.1' is not allowed" in refusal(part(f"{site}/image"), trusted=False)
    assert "'localhost' is not allowed" in refusal(part(f"{site}/away"), **allowed)
    assert "unsupported protocol" in str(error_of(part(f"{site}/file"), **allowed))


@pytest.mark.parametrize(
    ("path", "lowered_limits", "message", "blame"),
    [
        ("loop", {}, "redirects", None),
        ("missing", {}, "404", None),
        ("down", {}, "503", None),
        ("slow", {"MEDIA_SECONDS": 0.1}, "0.1 s", None),
        ("page", {}, "not an image", "client"),
        ("image", {"MEDIA_BYTES": 100}, "over the limit", "client"),
        ("image", {"IMAGE_PIXELS": 100}, "pixels", "client"),
    ],
)
def test_failures_of_a_download(site, monkeypatch, path, lowered_limits, message, blame):
    for name, value in lowered_limits.items():
        monkeypatch.setattr(limits, name, value)
    error = error_of(part(f"{site}/{path}"))
    assert message in str(error)
    assert error.blame == blame


def test_items_are_fetched_concurrently(site):
    assert len(load(*[part(f"{site}/together")] * 3)) == 3


def test_files_only_under_the_allowed_folder(tmp_path):
    folder = tmp_path / "allowed"
    folder.mkdir()
    inside = folder / "a.png"
    outside = tmp_path / "secret.png"
    inside.write_bytes(PNG)
    outside.write_bytes(PNG)
    (folder / "link.png").symlink_to(outside)
    assert load(part(inside.as_uri()), part("a.png"), trusted=False, folder=folder)
    assert "not allowed" in refusal(part(str(inside)), trusted=False)
    for name in ("link.png", "../secret.png", str(outside)):
        assert "outside the allowed folder" in refusal(part(name), trusted=False, folder=folder)


def test_refusals_of_the_request_itself():
    too_many = refusal(part(PNG), part(PNG), per_request={"image": 1})
    assert "2 image parts found, 1 allowed" in too_many
    mixed = refusal(part(PNG), EMBEDS)
    assert "messages[0].content[0] is a raw image and messages[1].content[0] is embeddings" in mixed
    assert "unless enabled" in refusal(EMBEDS)
    assert "'prompt_embeds' are not supported" in refusal({"type": "prompt_embeds"})
    assert "base64 is broken" in refusal(part("data:image/png;base64,@@"))
    assert "damaged" in refusal(part(PNG[:200]))
    assert "scheme 'ftp'" in refusal(part("ftp://127.0.0.1/a.png"))


def test_a_uuid_stands_for_an_item_seen_before():
    loader = Loader(decode_tensors)
    first, in_same_request = load(part(PNG, uuid="a"), ONLY_UUID, loader=loader)
    (in_later_request,) = load(ONLY_UUID, loader=loader)
    assert in_same_request.digest == first.digest
    assert in_later_request.digest == first.digest


def test_an_unknown_uuid_blames_nobody():
    error = error_of(ONLY_UUID)
    assert "has been seen" in str(error)
    assert error.blame is None


def test_the_tracker_gives_uuids_and_placeholders_in_order():
    tracker = Tracker([user([part(PNG), ONLY_UUID])], wb.MediaPolicy())
    placeholders = tracker.placeholders({"image": "<|image_{n}|>"})
    assert [reference.uuid for reference in tracker.references] == [None, "a"]
    assert list(placeholders.values()) == ["<|image_1|>", "<|image_2|>"]


def seen(image, kind="PNG", **options):
    (loaded,) = load(part(encoded(image, kind, **options)))
    return loaded.data[0]


def seen_colour(image, kind="PNG", **options):
    return seen(image, kind, **options).getpixel((0, 0))


def test_images_are_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert seen(Image.new("RGB", (4, 2)), "JPEG", exif=exif).size == (2, 4)


def test_transparency_becomes_white():
    palette = Image.new("P", (1, 1))
    palette.putpalette([9, 9, 9])
    assert seen_colour(Image.new("RGBA", (1, 1))) == (255, 255, 255)
    assert seen_colour(palette, transparency=0) == (255, 255, 255)


def test_every_mode_becomes_8_bit_rgb():
    assert seen_colour(Image.new("I;16", (1, 1), 32896)) == (128, 128, 128)
    assert seen_colour(Image.new("L", (1, 1), 128)) == (128, 128, 128)
    assert seen_colour(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "TIFF") == (255, 0, 0)


def test_audio_is_resampled(monkeypatch):
    wav = base64.b64encode(tone(1)).decode()
    sound = {"type": "input_audio", "input_audio": {"data": wav, "format": "wav"}}
    samples = load(sound)[0].data
    loudest_hertz = np.abs(np.fft.rfft(samples)).argmax()
    assert len(samples) == 16_000
    assert loudest_hertz == 440
    monkeypatch.setattr(limits, "AUDIO_SECONDS", 0.5)
    assert "over the limit" in refusal(sound)


def test_a_playlist_is_not_opened():
    playlist = data_url(b"#EXTM3U\n#EXTINF:1\na.wav")
    assert "cannot be decoded" in refusal(part(playlist, "audio_url"))


def test_video_is_sampled_evenly(monkeypatch):
    greys = [Image.new("RGB", (64, 48), (20 * index,) * 3) for index in range(9)]
    video = part(film(greys), "video_url")
    frames = load(video, video_frames=3)[0].data
    assert [round(frame.getpixel((0, 0))[0] / 20) for frame in frames] == [0, 4, 8]
    monkeypatch.setattr(limits, "VIDEO_FRAMES", 5)
    assert "9 frames, over the limit" in refusal(video)


def test_embeddings_load_without_running_pickle_code(tmp_path):
    import torch

    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    def embeds(value):
        buffer = io.BytesIO()
        torch.save(value, buffer)
        return {**EMBEDS, "image_embeds": base64.b64encode(buffer.getvalue()).decode()}

    (loaded,) = load(embeds(torch.ones(2, 3)), embeddings=True)
    assert loaded.data["image_embeds"].shape == (2, 3)
    assert "Pickled objects are refused" in refusal(embeds(Touches()), embeddings=True)
    assert not (tmp_path / "ran").exists()


TEXT_ONLY_SCRIPT = """
import sys
from workbench.media.load import Loader, media_record
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker
from workbench.protocol.read import as_request

request = as_request([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}])
policy = MediaPolicy()
media_record(Loader(None).load(Tracker(request.messages, policy), policy))
print(sorted({"numpy", "PIL", "httpx", "av"} & sys.modules.keys()))
"""


def test_a_request_of_text_imports_no_media_library():
    output = subprocess.check_output([sys.executable, "-c", TEXT_ONLY_SCRIPT], cwd=ROOT, text=True)
    assert output.strip() == "[]"
