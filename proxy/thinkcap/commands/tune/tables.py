"""Reads rows from JSON Lines or CSV, as people really save them."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thinkcap.core.textfile import read_text

PROMPT_NAMES = ("prompt", "question")
_TITLE_LINES = 20

Rows = Iterator[tuple[int, dict[str, Any]]]


def read_rows(path: Path) -> Rows:
    """Each row that is not blank, with the number of its line. Raises ValueError or csv.Error."""
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip()[:1] in (
        "{",
        "[",
    )
    for line, row in _json_rows(text) if is_json else _csv_rows(text):
        filled = {tidy(name): value for name, value in row.items() if not _is_blank(value)}
        if filled:
            yield line, filled


def tidy(name: str) -> str:
    return name.strip("\ufeff\xa0 \t\"'").lower()


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _json_rows(text: str) -> Rows:
    """Objects one after another, however they are laid out, or in one array."""
    decoder, position, line = json.JSONDecoder(strict=False), 0, 1
    while position < len(text):
        if text[position] in "[],\ufeff\x1a" or text[position].isspace():
            end = position + 1
        elif text.startswith(("#", "//"), position):
            end = text.find("\n", position) % (len(text) + 1)
        else:
            try:
                row, end = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {error.lineno} is not JSON: {error.msg}") from None
            except RecursionError:
                raise ValueError(f"line {line} is nested too deeply") from None
            if not isinstance(row, dict):
                raise ValueError(f"line {line} should be an object with a 'prompt'")
            yield line, row
        line += text.count("\n", position, end)
        position = end


def _csv_rows(text: str) -> Rows:
    lines = io.StringIO(text.rstrip("\x1a")).readlines()
    start, delimiter, names = _find_header(lines)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    # With one column, a comma is part of the question.
    for line, cells in _records(lines, start + 1, delimiter if len(names) > 1 else "\0"):
        if not "".join(cells).strip() or list(map(tidy, cells)) == names:
            continue
        if "".join(cells[len(names) :]).strip():
            raise ValueError(
                f"line {line} has more cells than the header; put quotes around text that "
                f"contains {delimiter!r}"
            )
        yield line, dict(zip(names, cells, strict=False))


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a quote that is open or not doubled") from error


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """It may stand below a title, and it shows the delimiter."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = list(map(tidy, next(csv.reader([line], delimiter=delimiter), [])))
            if any(name in (*PROMPT_NAMES, "messages") for name in names):
                return number, delimiter, names
    raise ValueError("it needs a header row with a column 'prompt', and 'answer' if there is one")
