"""Files open as they were saved, however short they are."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from thinkcap.core.textfile import read_text
from thinkcap_backends.errors import SetupError

WESTERN = [*'öé€’—×²½¿§± \n\t"a', "Größe", "key = "]
OTHERS = ["日本", "Привет", "😀", "π", "√"]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(WESTERN + OTHERS), max_size=5).map("".join),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_short_unicode_files(tmp_path, text, encoding):
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WESTERN), max_size=5).map("".join))
def test_short_windows_files(tmp_path, text):
    data = text.encode("cp1252")
    assume(data.isascii() or "\ufffd" in data.decode(errors="replace"))  # else it is UTF-8 too
    (path := tmp_path / "file").write_bytes(data)
    assert read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(tmp_path, encoding):
    text = "plain\n" * 100_000 + "é"
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("data", [b"GGUF\3\0\0\0" * 9, "key".encode("utf-32"), b"a\x81\x8d b"])
def test_what_is_not_text(tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(SetupError, match="not text"):
        read_text(path)
