"""Reads text files as editors and spreadsheets really save them."""

import re
from pathlib import Path

from thinkcap_backends.errors import SetupError

_NO_TEXT_HAS = re.compile(r"[\x00\x81\x8d\x8f\x90\x9d]")
"""The null, and the bytes to which Windows gives no character."""
# As pasted from a chat. The first line stays, so that line numbers do.
_FENCED = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def read_text(path: Path) -> str:
    import ftfy  # It takes 4 MB, which a proxy that reads no file should not pay.

    try:
        text, _ = ftfy.guess_bytes(path.expanduser().read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except RuntimeError as error:
        raise SetupError(f"cannot read {path}: there is no such home folder") from error
    except UnicodeError as error:
        raise SetupError(f"{path} is not text: save it as UTF-8") from error
    if _NO_TEXT_HAS.search(text):
        raise SetupError(f"{path} is not text: save it as UTF-8")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _FENCED.sub(r"\1\2", text)
