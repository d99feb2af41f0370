"""Makes the turn for a request."""

import secrets
from dataclasses import dataclass
from functools import partial

from thinkcap.config.terms import Terms
from thinkcap.families.tools import Toolset
from thinkcap.grammar.gbnf import Unsupported
from thinkcap.grammar.reply import Choice, answer_grammar, choice_grammar, unenforced_keywords
from thinkcap.profile import Profile
from thinkcap.prompt.build import Prompt
from thinkcap.request import Request
from thinkcap.turn.limits import Limits
from thinkcap.turn.machine import Turn
from thinkcap.turn.reader import Reader
from thinkcap.turn.state import Brief
from thinkcap.turn.watches import Deadline, Loop, Watch
from thinkcap_backends.errors import Rejected
from thinkcap_backends.protocol import Engine, ModelCard


@dataclass(frozen=True)
class Setup:
    """A request, and what the model and the server's settings make of it."""

    request: Request
    terms: Terms
    engine: Engine
    profile: Profile

    @property
    def variables(self) -> dict[str, object]:
        """For the chat template."""
        variables = {**self.request.variables, **self.profile.effort_variables(self.terms.effort)}
        if not Limits(
            self.request.max_tokens or self.engine.card.context, self.terms.budget
        ).thinking:
            variables["enable_thinking"] = False
        return variables

    @property
    def warning(self) -> str | None:
        """What the request asks for that its turn cannot enforce."""
        request = self.request
        warnings = [self.profile.warning if self.terms.budget is not None else None]
        has_answer = request.schema is not None and request.tool_choice != "required"
        if has_answer and (keywords := unenforced_keywords(request.schema)):
            warnings.append(f"the answer was not held to the schema's {', '.join(keywords)}")
        return "; ".join(filter(None, warnings)) or None

    def limits(self, prompt_tokens: int) -> Limits:
        card, terms = self.engine.card, self.terms
        room = card.context - prompt_tokens
        max_tokens = min(self.request.max_tokens or card.max_tokens or room, room)
        return Limits(max_tokens, terms.budget, terms.grace, terms.floor)

    async def turn(self, prompt: Prompt) -> Turn:
        request, profile, card = self.request, self.profile, self.engine.card
        tools = self._tools()
        brief = Brief(
            prompt.ids,
            card.vocabulary,
            self.limits(len(prompt.ids)),
            script=await profile.script_with(self.terms.wrap_up, self.engine),
            expects_thought=prompt.expects_thought,
            grammar=self._grammar(tools, card),
            tools=tools,
            stop=request.stop,
            banned=self._banned(card),
            watches=self._watches(),
        )
        reader = Reader(
            profile.markers_with_calls if tools else profile.markers,
            prompt.zone,
            stop=request.stop,
            tools=tools,
            new_id=partial(_call_id, tools.syntax.id_length if tools else None),
        )
        return Turn(brief, reader)

    def _watches(self) -> list[Watch]:
        watches: list[Watch] = [Loop()] if self.terms.loop else []
        if self.terms.deadline is not None:
            watches.append(Deadline(self.terms.deadline))
        return watches

    def _tools(self) -> Toolset | None:
        request, syntax = self.request, self.profile.traits.syntax
        if not request.tools or request.tool_choice == "none" or syntax is None:
            return None
        schemas = {
            function["name"]: function["parameters"]
            for function in (tool["function"] for tool in request.tools)
            if request.tool_name in (None, function["name"])
        }
        return Toolset(syntax, schemas, request.parallel_calls and not request.tool_name)

    def _grammar(self, tools: Toolset | None, card: ModelCard) -> str | None:
        request, family = self.request, self.profile.family
        special = card.vocabulary.special_ids if card.mode == "ids" else {}
        try:
            if tools and request.tool_choice == "required":
                return choice_grammar(Choice(tools, special))
            if tools and request.schema is not None:
                marker = family.answer if family else ""
                return choice_grammar(Choice(tools, special, request.schema, marker))
            if request.schema is not None:
                return answer_grammar(request.schema)
        except Unsupported as error:
            raise Rejected(
                f"response_format: the schema cannot be compiled: {error}", param="response_format"
            ) from error
        forbidden = request.tools and not tools and self.profile.markers.channels
        return request.grammar or ("" if forbidden else None)

    def _banned(self, card: ModelCard) -> tuple[int, ...]:
        """With `tool_choice: none` the model still sees the tools, but cannot open a call."""
        syntax, special = self.profile.traits.syntax, card.vocabulary.special_ids
        if not (self.request.tools and self.request.tool_choice == "none" and syntax):
            return ()
        return tuple(special[opener] for opener in syntax.openers if opener in special)


def _call_id(length: int | None) -> str:
    digits = secrets.token_hex(12)
    return digits[:length] if length else f"call_{digits}"
