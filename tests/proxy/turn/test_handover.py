"""Whether the engine ends the thought or the turn does, the reply is the same."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.puppet import EOS
from tests.support.scripts import CALL, WEATHER
from tests.support.toy import toy
from thinkcap_backends.engines.llama_server.ending import Spotter
from thinkcap_backends.leg import Cue, Ending

thoughts = st.lists(st.sampled_from([(" a",), (" b",), ("\n",), ("<think>",), tuple(CALL)]))
answers = st.lists(st.sampled_from([" x", " y", " `", "<think>", "</think>", " z."]), max_size=12)


class Sampler:
    """llama-server's budget, by the rules of its source."""

    def __init__(self, ending):
        self.ending, self.left, self.forced = ending, None, []

    def accept(self, token):
        ending = self.ending
        if token in ending.end.ids:
            self.left = None
        elif self.left is not None:
            self.left -= 1
        elif token in ending.start.ids:
            self.left = ending.after
        if self.left == 0:
            self.left, self.forced = None, [*ending.message.ids, *ending.end.ids]


def made_in(leg, engine, script, at, answer_at):
    """Each token of a leg, with the place in the script that follows it."""
    sampler, text = leg.ending and Sampler(leg.ending), ""
    for _ in range(min(leg.limit, 300)):
        if sampler and sampler.forced:
            yield sampler.forced.pop(0), (at := answer_at - 1)
            continue
        text += script[at]
        yield (token := engine.id(script[at])), at + 1
        if script[at] == EOS or any(stop in text for stop in leg.stop):
            return
        at += 1
        if sampler:
            sampler.accept(token)


def reply(thought, answer, budget, longest_ending, tools):
    engine = toy()
    stage = engine.turn(budget, tools=tools)
    script = ["<think>", " So", *thought, " end", "</think>", "\n\n"]
    answer_at, at, turn, legs = len(script), 0, stage.turn, 0
    script += ["Well", *answer, EOS]
    turn.allow(0, longest_ending)
    for _ in range(200):
        closings = turn.transcript.closings
        stage.leg = leg = turn.next_leg()
        stage.events += turn.reader.take()
        if not leg:
            return (stage.thought, turn.thought_tokens, stage.answer, turn.ended_by), legs
        at, legs = answer_at if turn.transcript.closings > closings else at, legs + 1
        made, spotter, start = (
            list(made_in(leg, engine, script, at, answer_at)),
            Spotter(leg.ending),
            len(turn.ids),
        )
        for token, _ in made:
            spotter.add(token, [])
        spotter.flush()
        for tokens in spotter.take():
            if not (tokens.is_ending and turn.receive_ending(tokens.ids)):
                turn.receive(tokens.ids)
        at = made[len(turn.ids) - start - 1][1] if len(turn.ids) > start else at
    raise AssertionError("the turn does not end")


@given(thoughts, answers, st.integers(1, 20), st.booleans())
def test_the_reply_is_the_same_either_way(thought, answer, budget, with_tools):
    pieces, tools = [piece for part in thought for piece in part], [WEATHER] * with_tools
    in_one, legs = reply(pieces, answer, budget, 100, tools)
    assert in_one == reply(pieces, answer, budget, 0, tools)[0]
    if "<think>" not in answer and CALL[0] not in pieces:
        assert legs == 1


@given(
    st.lists(st.integers(0, 2), max_size=30), st.lists(st.integers(0, 2), min_size=1, max_size=4)
)
def test_the_spotter_loses_no_token_and_misses_no_ending(stream, ids):
    spotter = Spotter(Ending(Cue("", ()), 1, Cue("", tuple(ids[:-1])), Cue("", (ids[-1],))))
    batches = []
    for token in stream:
        spotter.add(token, [token])
        batches += spotter.take()
    spotter.flush()
    batches += spotter.take()
    assert [t for batch in batches for t in batch.ids] == stream
    assert all(batch.logprobs == batch.ids for batch in batches)
    found = [batch.ids for batch in batches if batch.is_ending]
    assert found == [ids] * bytes(stream).count(bytes(ids))
