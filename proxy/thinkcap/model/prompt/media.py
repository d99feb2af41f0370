"""Checks a conversation's images and sounds, and gives each its place in the prompt's text."""

import asyncio
import base64
import io
import secrets
from collections.abc import Sequence
from dataclasses import replace

from thinkcap.core.request import Request
from thinkcap.model.prompt.history import MEDIA, MEDIA_KINDS, content_of, ends_in_a_question, note
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.media import Medium
from thinkcap_backends.protocol import Engine

MOST_PIXELS = 64_000_000
"""An engine unpacks an image before it scales it down, at three bytes a pixel or more."""
MARK = f"<medium-{secrets.token_hex(8)}>"
"""Stands for a medium in a prompt's text. No client can know it, so none can spell it."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "PPM", "TIFF", "AVIF", "PSD", "TGA")
_SOUNDS = (b"RIFF", b"fLaC", b"ID3", b"\xff", b"OggS", b"\0\0\0", b"\x1aE\xdf\xa3")
"""How sounds begin. llama.cpp would unpack any other file as an image, whatever its size."""


class Measured(dict[str, object]):
    """A part of a message whose medium the engine can take beside ids."""

    def __init__(self, part: Json, medium: Medium, tokens: int) -> None:
        super().__init__(part)
        self.medium, self.tokens = medium, tokens


async def with_usable_media(request: Request, engine: Engine) -> Request:
    """A bad one in a new question is refused. Anywhere else it must not end the conversation."""
    messages, warned = list(request.messages), dict[str, None]()
    question = len(messages) - 1 if messages and ends_in_a_question(messages) else None
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(content := message.get("content"), list):
            parts: list[str | Json] = []
            for number, part in enumerate(content, 1):
                try:
                    parts.append(await _usable(part, engine))
                except Rejected as fault:
                    name = MEDIA_KINDS[part["type"]][1]
                    if index == question:
                        where = f"part {number} of the last message, {name},"
                        raise Rejected(
                            f"{where} cannot be used: {fault}", param="messages"
                        ) from None
                    warned[f"{name} was left out, because {fault}"] = None
                    parts.append(note(name))
            messages[index] = type(message)(message, content=content_of(parts))
    needs_native = request.needs_native
    if needs_native == MEDIA and all(isinstance(part, Measured) for part in _media_in(messages)):
        needs_native = None
    warnings = (*request.warnings, *warned)
    return replace(request, messages=messages, needs_native=needs_native, warnings=warnings)


def marked(messages: Sequence[Json]) -> tuple[list[Json], list[tuple[Medium, int]]]:
    """The messages as text with a `MARK` for each medium, and the media with their lengths."""
    media = [(p.medium, p.tokens) for p in _media_in(messages) if isinstance(p, Measured)]
    texts = (_with_marks(m) if isinstance(m.get("content"), list) else m for m in messages)
    return list(texts), media


def _with_marks(message: Json) -> Json:
    """As in llama-server, a line break parts two texts, but not a text from a medium."""
    text = ""
    for part in message["content"]:
        if isinstance(part, Measured):
            text += MARK
        elif part["type"] == "text":
            text += "\n" * (bool(text) and not text.endswith(MARK)) + part["text"]
    return type(message)(message, content=text)


def _media_in(messages: Sequence[Json]) -> list[Json]:
    lists = (m["content"] for m in messages if isinstance(m.get("content"), list))
    return [part for parts in lists for part in parts if part["type"] != "text"]


async def _usable(part: Json, engine: Engine) -> str | Json:
    """What is given by its address is the engine's to fetch, on its own chat route."""
    if part["type"] == "text":
        return str(part["text"])
    sense, _ = MEDIA_KINDS.get(part["type"], (None, ""))
    if sense not in engine.card.senses or (data := _data_of(part)) is None:
        return part
    medium = await asyncio.to_thread(_checked, data, is_a_sound=sense == "audio")
    tokens = await engine.tokens_of(medium)
    return part if tokens is None else Measured(part, medium, tokens)


def _data_of(part: Json) -> str | None:
    given = part.get(part["type"])
    if part["type"] == "input_audio" and isinstance(given, dict):
        data = given.get("data")
        return data.rpartition(",")[2] if isinstance(data, str) and "://" not in data[:20] else None
    url = given.get("url") if isinstance(given, dict) else given
    is_inline = part["type"] == "image_url" and isinstance(url, str) and url[:5].lower() == "data:"
    return str(url).partition(",")[2] if is_inline else None


def _checked(data: str, *, is_a_sound: bool) -> Medium:
    """Only the file's structure is read here. No pixel is unpacked."""
    try:
        file = base64.b64decode(data + "==", altchars=b"-_")
    except ValueError:
        raise Rejected("it is not valid base64") from None
    if not is_a_sound:
        _check_image(file)
    elif not file.startswith(_SOUNDS) or file.startswith(b"\xff\xd8") or file[8:12] == b"WEBP":
        raise Rejected("it is no WAV, MP3, FLAC, Ogg, M4A or WebM file")
    medium = Medium(base64.b64encode(file).decode(), is_a_sound)
    _ = medium.digest  # This thread works it out, and not the event loop.
    return medium


def _check_image(file: bytes) -> None:
    from PIL import Image  # It takes several megabytes, which a proxy for text should not pay.

    Image.MAX_IMAGE_PIXELS = None  # Its own limit would not tell the image's size.
    try:
        with Image.open(io.BytesIO(file), formats=_FORMATS) as image:
            width, height = image.size
            image.verify()
    except Exception:  # Each format's reader fails in its own way.
        raise Rejected("it is broken, or is no image of a known format") from None
    if width * height > MOST_PIXELS:
        raise Rejected(f"it has {width:,} by {height:,} pixels, and the limit is {MOST_PIXELS:,}")
