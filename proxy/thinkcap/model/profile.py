"""What we work out once for each model: its family, its markers and what we insert."""

import asyncio
from collections import OrderedDict, defaultdict
from dataclasses import replace

import structlog

from thinkcap.model.alphabet import Alphabet
from thinkcap.model.cues import Cues, can_be_forced
from thinkcap.model.families.detect import EFFORTS, Traits, detect
from thinkcap.model.families.family import Family
from thinkcap.model.markers import Markers
from thinkcap.model.prompt.branch_points import BranchPoints
from thinkcap.model.prompt.guard import Guard, fragments
from thinkcap.model.script import Insert, Script
from thinkcap_backends.leg import Leg
from thinkcap_backends.protocol import Chat, Engine, ModelCard

_WRAP_UPS_KEPT = 64
_OPENER_TOKENS = 8
_WORTH_A_THOUGHT = Chat(
    [{"role": "user", "content": "How many primes are there between 1000 and 1200?"}],
    variables={"enable_thinking": True},
)

log = structlog.get_logger()


class Profile:
    """All that turns need to know of one model."""

    def __init__(self, card: ModelCard, traits: Traits, *, hides_markers: bool = False) -> None:
        vocabulary, family, syntax = card.vocabulary, traits.family, traits.syntax
        control = {vocabulary.special[token] for token in vocabulary.control}
        self.hides_markers = hides_markers
        self.warning: str | None = None
        """Why a budget cannot be enforced."""
        if family is None:
            self.warning = (
                "no budget is enforced, because the model's template shows no thinking; "
                "if it does think, pass --family"
            )
        elif hides_markers:
            self.warning = (
                "no budget is enforced, because this server's text leaves out the model's "
                "markers; use llama-server or --model"
            )
            family = None
        self.traits = traits
        self.family = family
        self.script: Script | None = None

        written = [*(family.markers if family else ()), *(syntax.openers if syntax else ())]
        alphabet = Alphabet(vocabulary, written)
        self.markers = Markers(alphabet, family, None)
        self.markers_with_calls = Markers(alphabet, family, syntax)
        shaping = card.template + "\0".join(written)
        spellings = control | {text for text in vocabulary.special_ids if text in shaping}
        # On a channel format the markers include those that open a turn.
        in_content = [] if family and family.header else written
        self.guard = Guard(spellings, [*in_content, syntax.tail if syntax else ""])
        self.branch_points = BranchPoints(vocabulary, traits.user_opening, traits.tool_opening)
        self._wrap_ups: OrderedDict[str, Insert] = OrderedDict()

    @classmethod
    async def learn(cls, engine: Engine, family: Family | None) -> "Profile":
        """`family` overrides detection."""
        card, loop = engine.card, asyncio.get_running_loop()

        def on_the_engine(chat: Chat) -> str:
            return asyncio.run_coroutine_threadsafe(engine.render(chat), loop).result()

        render = None if card.jinja else on_the_engine
        traits = await asyncio.to_thread(detect, card.template, card.vocabulary.special_ids, render)
        traits = replace(traits, family=family, thinks=True) if family else traits
        profile = cls(card, traits, hides_markers=await _hides_markers(engine, traits.family))
        if profile.family:
            profile.script = await Script.write(
                profile.family, lambda text: engine.tokenize([text], continues=True)
            )
        log.info(
            "model",
            name=card.name,
            device=card.device,
            context=card.context,
            slots=engine.slots.count,
            mode=card.mode,
            family=profile.family and profile.family.name,
            tool_syntax=traits.syntax and traits.syntax.name,
        )
        if profile.warning:
            log.warning(profile.warning, model=card.name)
        return profile

    async def script_with(self, wrap_up: str, engine: Engine) -> Script | None:
        if self.script is None or not wrap_up:
            return self.script
        if (insert := self._wrap_ups.get(wrap_up)) is None:
            text = wrap_up if wrap_up[0].isspace() else f"\n\n{wrap_up}"
            ids = await engine.tokenize(fragments(self.guard.text(text)), continues=True)
            insert = self._wrap_ups[wrap_up] = Insert(text, ids)
            if len(self._wrap_ups) > _WRAP_UPS_KEPT:
                self._wrap_ups.popitem(last=False)
        return replace(self.script, wrap_up=insert)

    async def cues(self, script: Script, engine: Engine) -> Cues | None:
        family, vocabulary = script.family, engine.card.vocabulary
        end = await engine.cue(family.end_marker)
        line_break = await engine.cue(family.close.removesuffix(family.end_marker), forced=True)
        if end is None or line_break is None or not vocabulary.ends.isdisjoint(end.ids):
            return None
        starts = [await engine.cue(text) for text in (family.start_marker, family.start)]
        openings = tuple(cue for cue in starts if cue and can_be_forced(cue, vocabulary))
        both = family.end_marker + family.gap + family.answer
        end_and_answer = await engine.cue(both) if family.header else None
        # The engine would take a special token that a user's wrap-up spells for the real one.
        text = script.wrap_up.text
        is_plain = text and self.guard.text(text) == text
        wrap_up = await engine.cue(text + line_break.text, forced=True) if is_plain else None
        return Cues(starts[0], openings, end, end_and_answer, line_break, wrap_up)

    def effort_variables(self, effort: str | None) -> dict[str, str]:
        """The nearest level that the template accepts, for templates that read one."""
        if effort not in EFFORTS or not self.traits.efforts:
            return {}
        wanted = EFFORTS.index(effort)
        nearest = min(self.traits.efforts, key=lambda level: abs(EFFORTS.index(level) - wanted))
        return dict.fromkeys(self.traits.effort_variables, nearest)


async def _hides_markers(engine: Engine, family: Family | None) -> bool:
    """A server that gives only text may leave control tokens out. The model's opener shows that."""
    vocabulary = engine.card.vocabulary
    if engine.card.mode != "text" or family is None:
        return False
    markers = family.start_marker + family.end_marker
    control = [
        text for token in vocabulary.control if (text := vocabulary.special[token]) in markers
    ]
    if not control:
        return False
    prompt = await engine.render(_WORTH_A_THOUGHT)
    if prompt.rstrip().endswith(family.start_marker):
        prompt = prompt.rpartition(family.start_marker)[0]
    leg = Leg(await engine.tokenize([prompt]), _OPENER_TOKENS, sampling={"temperature": 0})
    async with engine.seat(leg.ids) as seat:
        begun = vocabulary.text([token async for made in seat.generate(leg) for token in made.ids])
    return not any(text in begun for text in control)


class Profiles:
    """Learns each model's profile when it is first needed, and keeps it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, Family | None], Profile] = {}
        self._learning: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of(self, engine: Engine, family: Family | None) -> Profile:
        key = engine.card.fingerprint, family
        if key not in self._known:
            async with self._learning[engine.card.fingerprint]:
                if key not in self._known:
                    self._known[key] = await Profile.learn(engine, family)
        return self._known[key]
