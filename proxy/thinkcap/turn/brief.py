"""What a turn is given before its first token."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkcap.model.cues import Cues
from thinkcap.model.script import Script
from thinkcap.turn.limits import Limits
from thinkcap.turn.policy import Policy
from thinkcap_backends.grammar.kinds import Compiled, Compiler, Whole
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Brief:
    """Everything that one turn needs, worked out ahead so that it never has to ask."""

    prompt: Sequence[int]
    vocabulary: Vocabulary
    limits: Limits
    policies: Sequence[Policy]
    compile: Compiler
    """The engine's, for the calls that the model opens."""
    script: Script | None = None
    """None for a model with no thinking."""
    cues: Cues | None = None
    """For an engine that can end the thinking by itself."""
    probes: bool = False
    """Whether one of the policies asks for any."""
    block: int = 1
    """The engine's cache keeps only whole blocks of this many tokens, which makes probes dearer."""
    expects_thought: bool = False
    """The prompt leaves it to the model to open its thinking."""
    grammar: str | None = None
    """The compiled constraint on all that follows the thinking."""
    has_clients_grammar: bool = False
    """The client wrote that, so no validator stands behind it."""
    tools: Toolset | None = None
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()

    def whole(self, end_marker: str = "", lead_in: str = "") -> Whole:
        """One constraint for all of the reply, and for the thought up to `end_marker`, if given."""
        answer = None if self.grammar is None else Compiled(self.grammar)
        family = self.script.family if self.script else None
        not_calls = (family.start_marker, *family.answers) if family else ()
        special = self.vocabulary.special_ids
        return Whole(special, end_marker, lead_in, answer, self.tools, not_calls)
