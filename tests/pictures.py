"""Media drawn and encoded on the spot."""

import base64
import io
import wave

import numpy as np
from PIL import Image, ImageDraw

WHOLE = {"do_image_splitting": False}


def circle(colour):
    image = Image.new("RGB", (240, 180), "white")
    ImageDraw.Draw(image).ellipse((60, 30, 180, 150), fill=colour)
    return image


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(data):
    return f"data:;base64,{base64.b64encode(data).decode()}"


def part(source, kind="image_url", **more):
    source = encoded(source) if isinstance(source, Image.Image) else source
    return {
        "type": kind,
        kind: {"url": data_url(source) if isinstance(source, bytes) else source},
        **more,
    }


def tone(seconds, rate=44_100):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(
            (np.sin(np.arange(int(seconds * rate)) * 2 * np.pi * 440 / rate) * 16000)
            .astype("<i2")
            .tobytes()
        )
    return buffer.getvalue()


def film(images):
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream(
            "mpeg4", rate=4, width=images[0].width, height=images[0].height
        )
        for frame in [*map(av.VideoFrame.from_image, images), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()
