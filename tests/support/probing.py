"""Plays a thought on the toy engine, and gives each kind of probe its replies."""

from collections import defaultdict

from tests.support.puppet import EOS
from thinkcap.turn.policy import ProbeKind

CLOSES, GOES_ON = ("</think>",), ("Wait",)
UNSURE = ("{", "42", "}\n\n")
_ONCE_THEY_RUN_OUT = {
    "closing": GOES_ON,
    "trial": ("Well",),
    "heading": ("\\boxed",),
    "box": UNSURE,
}


def sentences(count, length=20):
    return ["." if n % length == length - 1 else " word" for n in range(count)]


def whole(thought, reply=("Fine",)):
    return ["<think>", *thought, "</think>", *reply, EOS]


def think(stage, script, after=("Done", EOS), **replies):
    """`replies` has a list for each kind. Returns the lengths of thought at which each was made."""
    pieces, places = iter(script), defaultdict(list)
    replies = {kind.value: iter(replies.get(kind.value, ())) for kind in ProbeKind}
    while stage.next() is not None and stage.leg:
        if stage.leg.aside:
            kind = stage.turn.phase.probe.kind.value
            places[kind].append(stage.turn.thought_tokens)
            stage.answers_probe(*next(replies[kind], _ONCE_THEY_RUN_OUT[kind])[: stage.leg.limit])
            continue
        if stage.turn.cut_by and after:
            pieces, after = iter(after), None
        for piece in stage.bounded(pieces):
            stage.says(piece)
    return places
