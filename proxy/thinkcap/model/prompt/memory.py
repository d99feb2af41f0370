"""Remembers which ids recent turns were made of, so that the next prompt repeats them exactly.

A model's own tokens need not be the ones that the tokenizer would choose for their text. A prompt
is cut into stretches at its special tokens, and each stretch is filed under a digest of everything
up to its end. So ids are reused only for the very same text in the very same place.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from thinkcap.model.prompt.guard import Guard
from thinkcap_backends.text.vocabulary import Vocabulary

CAPACITY = 2_000_000
"""In tokens, of four bytes each."""
_COST_OF_AN_ENTRY = 64


@dataclass(frozen=True)
class Recall:
    """A prompt, split into a beginning whose ids are known and a rest to tokenize."""

    ids: list[int]
    """For the beginning of the prompt."""
    rest: str
    """The text after that, which begins with a special token."""
    digest: bytes
    resumes: bool
    """Whether any stretch was known, if only an empty one."""


class Memory:
    """The ids of recent prompts and responses. What was used longest ago is forgotten first."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._stretches: OrderedDict[bytes, array[int]] = OrderedDict()
        self._free = capacity

    def recall(self, scope: str, text: str, guard: Guard, vocabulary: Vocabulary) -> Recall:
        """`scope` keeps keys and models apart."""
        digest, start = _chain(b"", scope), 0
        ids: list[int] = []
        opener: list[int] = []
        # The last stretch is left out, because the response will extend it.
        for boundary in guard.boundary.finditer(text):
            following = _chain(digest, text[start : boundary.start()])
            if (known := self._stretches.get(following)) is None:
                break
            self._stretches.move_to_end(following)
            ids += opener
            ids += known
            digest, start = following, boundary.start()
            opener = [vocabulary.special_ids[boundary[0]]]
        return Recall(ids, text[start:], digest, resumes=bool(opener))

    def remember(
        self,
        recall: Recall,
        rest_ids: Sequence[int],
        response: Sequence[int],
        guard: Guard,
        vocabulary: Vocabulary,
    ) -> None:
        """File what a turn added: the ids of `recall.rest`, and then its response."""
        parts = guard.boundary.split(recall.rest)
        openers, texts = ["", *parts[1::2]], parts[::2]
        runs, found = _split(rest_ids, guard, vocabulary)
        if found != openers:
            return  # The tokenizer split the text at other places, so no stretch would match.
        (first, *later), response_openers = _split(response, guard, vocabulary)
        runs[-1] += first
        texts[-1] += guard.text(vocabulary.text(first))
        runs += later
        texts += [guard.text(vocabulary.text(run)) for run in later]
        stretches = list(zip(openers + response_openers[1:], texts, runs, strict=True))

        digest = recall.digest
        # A recalled prompt's rest begins with a special token, so its first stretch is empty.
        for opener, text, run in stretches[1 if recall.resumes else 0 :]:
            digest = _chain(digest, opener + text)
            self._file(digest, run)

    def _file(self, digest: bytes, ids: list[int]) -> None:
        if (old := self._stretches.pop(digest, None)) is not None:
            self._free += len(old) + _COST_OF_AN_ENTRY
        self._stretches[digest] = array("i", ids)
        self._free -= len(ids) + _COST_OF_AN_ENTRY
        while self._free < 0:
            self._free += len(self._stretches.popitem(last=False)[1]) + _COST_OF_AN_ENTRY


def _chain(digest: bytes, text: str) -> bytes:
    return hashlib.sha256(digest + text.encode()).digest()


def _split(
    ids: Sequence[int], guard: Guard, vocabulary: Vocabulary
) -> tuple[list[list[int]], list[str]]:
    """The runs between boundary tokens, and the token that opens each."""
    runs: list[list[int]] = [[]]
    openers = [""]
    special = vocabulary.special
    for token in ids:
        if token in special and guard.boundary.fullmatch(special[token]):
            runs.append([])
            openers.append(special[token])
        else:
            runs[-1].append(token)
    return runs, openers
