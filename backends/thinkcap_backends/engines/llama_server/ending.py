"""Has the server's own budget sampler write a leg's ending, and finds that in the stream."""

from collections.abc import Mapping, Sequence
from typing import Any

from thinkcap_backends.grammar.gbnf.whole import beginning_with
from thinkcap_backends.leg import Cue, Ending, Json, Leg, Tokens
from thinkcap_backends.sampling import logit_biases
from thinkcap_backends.text.vocabulary import Vocabulary


def has_one_spelling(cue: Cue, pieces: Sequence[bytes]) -> bool:
    """The sampler watches for ids, and a model would rather write one longer token than several."""
    own = [pieces[token] for token in cue.ids]
    longer = {b"".join(own[a:b]) for b in range(len(own) + 1) for a in range(b - 1)}
    return b"".join(own) == cue.text.encode() and (not longer or longer.isdisjoint(pieces))


def can_force(sampling: Mapping[str, Any]) -> bool:
    """Not if the request bans tokens, which may be those that have to be forced."""
    biases = logit_biases(Leg((), 0, sampling=sampling))
    return not sampling.get("ignore_eos") and all(bias is not False for _, bias in biases)


def with_ending(body: Json, ending: Ending, vocabulary: Vocabulary, old_build: bool) -> Json:
    """The sampler starts to count only at a start tag that it has seen being made.

    If the prompt ends with the tag, an old build can be told so. A newer one has to be made to
    write it, so the tag moves from the prompt into the grammar.
    """
    start, moved = ending.start.text, len(ending.start.ids)
    body = body | {
        "reasoning_budget_tokens": ending.after,
        "reasoning_budget_start_tag": start,
        "reasoning_budget_message": ending.message.text,
        "reasoning_budget_end_tag": ending.end.text,
    }
    if old_build and (ending.started or "grammar" in body):
        # An old build aborts if a quoted start tag makes it force tokens that the grammar forbids.
        # So it gets a tag that no reply can hold, and is told that the prompt ends with that. If
        # the model has yet to write the real one, the count has to include it.
        unquotable, after = f"{start}\x01{start}", ending.after + moved * (not ending.started)
        tag = dict.fromkeys(("reasoning_budget_start_tag", "generation_prompt"), unquotable)
        return body | tag | {"reasoning_budget_tokens": after}
    if not ending.started:
        return body
    # A line break is asked for by its text, since a grammar may need that for other things too.
    named = {vocabulary.text([t]): t for t in ending.start.ids if len(vocabulary.pieces[t]) > 1}
    return body | {
        "prompt": body["prompt"][:-moved],
        "n_predict": body["n_predict"] + moved,
        "grammar": beginning_with(start, body.get("grammar"), named),
    }


class Spotter:
    """Gathers a stream's tokens into batches, and gives the ending a batch of its own.

    Nothing marks a token as forced, so those that may begin the ending are held back.
    """

    def __init__(self, ending: Ending | None = None, skipped: int = 0) -> None:
        """The first `skipped` tokens are really the end of the prompt."""
        self._ending = [*ending.message.ids, *ending.end.ids] if ending else []
        self._skipped = skipped
        self.has_seen_the_end = False
        """Its last token has come, from the server or from the model."""
        self._held: list[tuple[int, list[Json]]] = []
        self._batches = [Tokens([])]

    def add(self, token: int, logprobs: list[Json]) -> None:
        if self._skipped:
            self._skipped -= 1
            return
        held = self._held
        if self._ending and token == self._ending[-1]:
            self.has_seen_the_end = True
        held.append((token, logprobs))
        while held and [token for token, _ in held] != self._ending[: len(held)]:
            self._release()
        if held and len(held) == len(self._ending):
            self._batches.append(Tokens([], is_ending=True))
            self.flush()
            self._batches.append(Tokens([]))

    def flush(self) -> None:
        while self._held:
            self._release()

    def take(self) -> list[Tokens]:
        batches, self._batches = self._batches, [Tokens([])]
        return [batch for batch in batches if batch.ids]

    def _release(self) -> None:
        token, logprobs = self._held.pop(0)
        self._batches[-1].ids.append(token)
        self._batches[-1].logprobs += logprobs
