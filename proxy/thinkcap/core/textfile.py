"""Reads text files as editors and spreadsheets really save them."""

import re
from contextlib import suppress
from pathlib import Path

import chardet

from thinkcap_backends.errors import SetupError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
# As pasted from a chat. The first line stays, so that line numbers do.
_FENCED = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def read_text(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    # The last bytes of a file with no final newline could pass for half a UTF-8 character.
    found = chardet.detect(data + b"\n\n", include_encodings=_ENCODINGS, max_bytes=len(data) + 2)
    with suppress(UnicodeError):
        if found["encoding"] and "\0" not in (text := data.decode(found["encoding"])):
            return _FENCED.sub(r"\1\2", text.replace("\r\n", "\n").replace("\r", "\n"))
    raise SetupError(f"{path} is not text: save it as UTF-8")
