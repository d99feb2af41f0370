"""What a turn is given before its first token."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkcap.model.cues import Cues
from thinkcap.model.script import Script
from thinkcap.turn.limits import Limits
from thinkcap.turn.policy import Policy
from thinkcap_backends.grammar.kinds import Compiler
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
    expects_thought: bool = False
    """The prompt leaves it to the model to open its thinking."""
    grammar: str | None = None
    """The compiled constraint on all that follows the thinking."""
    has_clients_grammar: bool = False
    """The client wrote that, so no validator stands behind it."""
    tools: Toolset | None = None
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()
