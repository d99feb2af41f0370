"""Reads text files as editors and spreadsheets really save them."""

import re
from contextlib import suppress
from pathlib import Path

from bs4.dammit import UnicodeDammit

from thinkcap_backends.errors import SetupError

_ENCODINGS = ["utf-8", "cp1252"]
_BY_THEIR_MARK = ["utf-16le", "utf-16be"]
# As pasted from a chat. The first line stays, so that line numbers do.
_FENCED = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def read_text(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except RuntimeError as error:
        raise SetupError(f"cannot read {path}: there is no such home folder") from error
    # A byte order mark is recognized only if something follows it.
    found = UnicodeDammit(data + b"\n\n", user_encodings=_ENCODINGS).original_encoding or ""
    with suppress(UnicodeError):
        if found in _ENCODINGS + _BY_THEIR_MARK and "\0" not in (text := data.decode(found)):
            text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
            return _FENCED.sub(r"\1\2", text)
    raise SetupError(f"{path} is not text: save it as UTF-8")
