"""Recovers the ids that llama-server's stream leaves out.

A token that ends inside a UTF-8 character gets no event. Its bytes come with a later event, and
`tokens_predicted` jumps by the number of tokens that were skipped.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from thinkcap_backends.text.vocabulary import Vocabulary

_MOST_SPELLINGS = 64


def index_fragments(pieces: Iterable[bytes]) -> dict[bytes, int]:
    """The tokens that are not text by themselves, which are the ones that can go missing."""
    return {
        piece: token
        for token, piece in enumerate(pieces)
        if not piece.isascii() and not _is_text(piece)
    }


class IdRecovery:
    """Turns the events of one stream into every id that the server made."""

    def __init__(self, vocabulary: Vocabulary, fragments: Mapping[bytes, int]) -> None:
        self._vocabulary = vocabulary
        self._fragments = fragments
        # While its text may be the start of a stop string, a token's event has an id but no text.
        self._textless: list[int] = []
        self._undelivered: list[int | None] = []
        self.seen = 0

    @property
    def delivered(self) -> int:
        return self.seen - len(self._undelivered)

    def decode(self, token: int, predicted: int, content: str) -> Sequence[int] | str:
        """The ids that this event settles, or their text if no ids can have spelt it."""
        skipped = predicted - self.seen - 1
        self.seen = predicted
        if not skipped and not self._undelivered:
            if not content:
                self._textless.append(token)
            elif self._textless:
                self._textless = []
            return (token,)

        self._undelivered += [*[None] * skipped, token]
        if not content:
            return ()
        text = content.encode()
        for earlier in self._textless:
            text = text.removeprefix(self._vocabulary.pieces[earlier])
        pattern, self._undelivered, self._textless = self._undelivered, [], []
        # Merges with low ids are applied first, so the lowest spelling is the likeliest.
        found = min(self._spellings(text, pattern), key=_merge_order, default=None)
        return text.decode(errors="replace") if found is None else found

    def _spellings(self, text: bytes, pattern: Sequence[int | None]) -> Iterator[list[int]]:
        """Ways to read `text` as `pattern`, with a fragment for each id that is missing."""
        paths: list[tuple[int, list[int]]] = [(0, [])]
        for known in pattern:
            paths = [
                (end, [*path, token])
                for position, path in paths
                for end, token in self._steps(text, position, known)
            ][:_MOST_SPELLINGS]
        return (path for position, path in paths if position == len(text))

    def _steps(self, text: bytes, position: int, known: int | None) -> Iterator[tuple[int, int]]:
        if known is None:
            for end in range(position + 1, len(text)):
                inside_character = text[end] & 0xC0 == 0x80
                if inside_character and text[position:end] in self._fragments:
                    yield end, self._fragments[text[position:end]]
            return
        piece = self._vocabulary.pieces[known]
        if piece.startswith(text[position : position + len(piece)]):  # a stop string cuts the text
            yield min(position + len(piece), len(text)), known
        elif known in self._vocabulary.control:
            yield position, known


def _merge_order(tokens: list[int]) -> list[int]:
    return sorted(tokens, reverse=True)


def _is_text(piece: bytes) -> bool:
    try:
        piece.decode()
    except UnicodeDecodeError:
        return False
    return True
