"""Makes the turn for a request."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from thinkcap.config.terms import Terms
from thinkcap.core.request import Request
from thinkcap.model.profile import Profile
from thinkcap.model.prompt.build import Prompt
from thinkcap.policies.choose import policies_for
from thinkcap.policies.exits.audit import Audit
from thinkcap.policies.exits.choose import exits_for
from thinkcap.runtime.grammars import Grammars
from thinkcap.turn.brief import Brief
from thinkcap.turn.limits import Limits
from thinkcap.turn.policy import Policy
from thinkcap.turn.reader import Reader
from thinkcap.turn.transitions import Turn
from thinkcap_backends.grammar.kinds import (
    AnyText,
    CallOrAnswer,
    ClientGrammar,
    Compiled,
    Constraint,
    Schema,
)
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.protocol import Engine, ModelCard

_MOST_NAMED = 40


@dataclass(frozen=True)
class Setup:
    """A request, and what the model and the server's settings make of it."""

    request: Request
    terms: Terms
    engine: Engine
    profile: Profile
    remakes: bool = False
    """It is for making a value again, under grammars that hold numbers to their bounds."""

    @property
    def hides_cache_counts(self) -> bool:
        """Whether the engine's own would tell this key about other keys' prompts."""
        return bool(self.request.cache_scope) and not self.engine.takes_a_cache_salt

    def explained(self, prompt: Prompt) -> int | None:
        """The cached tokens to report in place of the engine's count, if that has to be hidden."""
        return prompt.known if self.hides_cache_counts else None

    @property
    def variables(self) -> dict[str, object]:
        """For the chat template."""
        variables = {**self.request.variables, **self.profile.effort_variables(self.terms.effort)}
        if not self._may_think:
            variables["enable_thinking"] = False
        return variables

    @property
    def _may_think(self) -> bool:
        max_tokens = self.request.max_tokens or self.engine.card.context
        return Limits(max_tokens, self.terms.budget).thinking > 0

    @property
    def why_no_probes(self) -> str | None:
        """If any are wanted."""
        is_wanted = self.terms.confidence is not None and self._may_think
        return self.engine.why_no_probes if is_wanted else None

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the request asks for that its turn cannot enforce."""
        limited = self.terms.budget is not None or self.terms.confidence is not None
        unenforced = self.profile.warning if limited else None
        return tuple(filter(None, [unenforced, *self.request.warnings, self.unhonoured]))

    @property
    def unhonoured(self) -> str | None:
        fields = self.engine.unhonoured(self.request.sampling)
        return f"this engine cannot honour {_listed(fields)}" if fields else None

    def limits(self, prompt_tokens: int) -> Limits:
        card, terms = self.engine.card, self.terms
        room = card.context - prompt_tokens
        max_tokens = min(
            self.request.max_tokens or card.max_tokens or room, card.ceiling or room, room
        )
        return Limits(max_tokens, terms.budget, terms.grace, terms.floor)

    async def compile(self) -> None:
        """Make the grammars in a thread. Otherwise they are made where they are first needed."""
        await self._grammars.prepare()

    async def turn(self, prompt: Prompt) -> Turn:
        request, profile, card = self.request, self.profile, self.engine.card
        tools = self._grammars.tools
        script = await profile.script_with(self.terms.wrap_up, self.engine)
        exits = self._exits()
        audit = [Audit(self.terms.fallback)] if self.terms.audited and self._may_think else []
        if audit:
            exits = list(map(audit[0].watching, exits))
        brief = Brief(
            prompt.ids,
            card.vocabulary,
            self.limits(len(prompt.ids)),
            [*policies_for(self.terms, script, card.vocabulary), *audit, *exits],
            self.engine.compile,
            script=script,
            cues=await profile.cues(script, self.engine) if script else None,
            probes=bool(exits),
            block=self.engine.block,
            expects_thought=prompt.expects_thought,
            grammar=self.answer.grammar if self.answer else None,
            has_clients_grammar=isinstance(self._constraint(tools), ClientGrammar),
            tools=tools,
            stop=request.stop,
            banned=self._banned(card),
        )
        reader = Reader(
            profile.markers_with_calls if tools else profile.markers,
            prompt.zone,
            stop=request.stop,
            tools=tools,
            new_id=partial(_call_id, tools.syntax.id_length if tools else None),
        )
        return Turn(brief, reader)

    def _exits(self) -> list[Policy]:
        terms, vocabulary = self.terms, self.engine.card.vocabulary
        if terms.confidence is None or self.engine.why_no_probes:
            return []
        return exits_for(self.request, terms.confidence, vocabulary, lands=not terms.audited)

    async def brief_for_a_remake(self, brief: Brief) -> Brief:
        grammars = replace(self, remakes=True)._grammars
        await grammars.prepare()
        answer = grammars.answer
        return replace(brief, grammar=answer.grammar if answer else None, tools=grammars.tools)

    def _tools(self) -> Toolset | None:
        request, syntax = self.request, self.profile.traits.syntax
        if not request.tools or request.tool_choice == "none" or syntax is None:
            return None
        schemas = {
            function["name"]: function["parameters"]
            for function in (tool["function"] for tool in request.callable_tools)
        }
        card, parallel = self.engine.card, request.parallel_calls and not request.tool_name
        special = card.vocabulary.special_ids if card.mode == "ids" else {}
        return Toolset(syntax, schemas, parallel, special, plain_numbers=self.remakes)

    @property
    def answer(self) -> Compiled | None:
        """What holds all that follows the thinking, in this engine's notation."""
        return self._grammars.answer

    @cached_property
    def _grammars(self) -> Grammars:
        def make() -> Grammars:
            tools = self._tools()
            return Grammars(self.engine.compile, tools, self._constraint(tools))

        return self.request.once(("grammars", self.engine, self.remakes), make)

    def _constraint(self, tools: Toolset | None) -> Constraint | None:
        request, family = self.request, self.profile.family
        if tools and request.tool_choice == "required":
            return CallOrAnswer(tools)
        if tools and request.schema is not None:
            return CallOrAnswer(tools, request.schema, family.answer if family else "")
        if request.schema is not None:
            return Schema(request.schema, plain_numbers=self.remakes)
        if request.grammar:
            return ClientGrammar(request.grammar)
        # On a channel format no single token opens a call, so banning one cannot rule calls out.
        return AnyText() if request.tools and not tools and self.profile.markers.channels else None

    def _banned(self, card: ModelCard) -> tuple[int, ...]:
        """With `tool_choice: none` the model still sees the tools, but cannot open a call."""
        syntax, special = self.profile.traits.syntax, card.vocabulary.special_ids
        if not (self.request.tools and self.request.tool_choice == "none" and syntax):
            return ()
        return tuple(special[opener] for opener in syntax.openers if opener in special)


def _listed(fields: Sequence[str]) -> str:
    """A client may make up any number of fields, of any length."""
    named = ", ".join(field[:60] for field in fields[:_MOST_NAMED])
    return named + (f" and {more} more" if (more := len(fields) - _MOST_NAMED) > 0 else "")


def _call_id(length: int | None) -> str:
    digits = secrets.token_hex(12)
    return digits[:length] if length else f"call_{digits}"
