"""Reads text files as editors and spreadsheets really save them."""

import codecs
import re
from pathlib import Path

from thinkcap_backends.errors import SetupError

# As pasted from a chat. The first line stays, so that line numbers do.
_FENCED = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def read_text(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
            return _FENCED.sub(r"\1\2", text)
    raise SetupError(f"{path} is not text: save it as UTF-8")
