"""The embedded worker's own runner, in the test's process."""

import itertools
import random
from dataclasses import dataclass, field, replace

from thinkcap_backends.engines.embedded.model import LoadedModel, llama
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.engines.embedded.runner import Runner
from thinkcap_backends.leg import Leg

WITH_ODDS = {"temperature": 0, "n_probs": 999}


def ids(seed, length):
    """The words of `long_thought(50)`. A puppet's letters would all give the same state."""
    return random.Random(seed).choices(range(268, 318), k=length)


def opening(prompt, *branch_points):
    return Leg(prompt, 1, branch_points=branch_points, opens=True, sampling={"temperature": 0})


@dataclass
class Heard:
    """All that one leg has been told."""

    ids: list = field(default_factory=list)
    odds: list = field(default_factory=list)
    """After each token's predecessor, the log probabilities of all tokens."""
    end: dict | None = None

    @property
    def read(self):
        return self.end["report"]["read"]


class Rig:
    def __init__(self, path, cache_ram=None, context=20_000, slots=1):
        options = EmbeddedOptions(str(path), context, 1, cache_ram=cache_ram, slots=slots)
        self._model = LoadedModel(options)
        self.runner = Runner(self._model, cache_ram)
        self.cache = self.runner.cache
        self._heard = []
        self._turns = itertools.count(1000)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        llama.llama_free(self._model.context)
        llama.llama_model_free(self._model.handle)

    def start(self, turn, leg, *, forks=False):
        self._heard.append(Heard())
        (self.runner.fork if forks else self.runner.generate)(turn, len(self._heard) - 1, leg)
        return self._heard[-1]

    def step(self):
        is_busy = self.runner.step()
        for channel, message in self.runner.messages:
            heard = self._heard[channel]
            if isinstance(message, int):
                heard.ids.append(message)
            elif "logprob" in message:
                heard.ids.append(message["id"])
                heard.odds.append({each["id"]: each["logprob"] for each in message["top_logprobs"]})
            elif "report" in message or "error" in message:
                heard.end = message
        self.runner.messages.clear()
        return is_busy

    def finish(self, heard):
        while not heard.end:
            assert self.step() or heard.end
        return heard

    def alone(self, leg):
        """A turn of one leg."""
        heard = self.finish(self.start(turn := next(self._turns), leg))
        self.runner.leave(turn)
        return heard

    def reads(self, leg):
        return self.alone(leg).read

    def odds(self, leg):
        return self.alone(replace(leg, sampling=WITH_ODDS)).odds[0]

    def fresh_odds(self, prompt):
        """A salt of its own keeps the leg from using anything that is cached."""
        return self.alone(Leg(prompt, 1, sampling=WITH_ODDS | {"cache_salt": object()})).odds[0]
