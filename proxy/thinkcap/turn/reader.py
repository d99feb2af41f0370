"""Turns tokens into what the client sees, and counts the ones that are thinking."""

from codecs import utf_8_decode
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thinkcap.core import events
from thinkcap.core.events import Event, Markup, Thought
from thinkcap.model.alphabet import spell
from thinkcap.model.families.calls import CallReader
from thinkcap.model.markers import Markers, Role, Zone
from thinkcap.turn.answer import AnswerText
from thinkcap.turn.header import GarbledHeader
from thinkcap.turn.quotations import Meaning, Quotations
from thinkcap.turn.sent_calls import SentCalls
from thinkcap_backends.grammar.tools import Toolset


@dataclass(frozen=True)
class Bookmark:
    """A point in a reply that the reader can go back to."""

    zone: Zone
    thought_tokens: int
    written: str = ""
    """Of a call that is open there, or of a draft that is to count as thinking after all."""
    opener: str = ""


class Reader:
    """Parses a response into thinking, answer and calls. It decides nothing about the turn."""

    def __init__(
        self,
        markers: Markers,
        zone: Zone,
        *,
        stop: Sequence[str] = (),
        tools: Toolset | None = None,
        new_id: Callable[[], str] = str,
    ) -> None:
        self.events: list[Event] = []
        self.thought_tokens = 0
        self.sent = SentCalls()
        self.call: CallReader | None = None
        self.just_closed = False
        """The last token completed the end marker."""
        self.stood: Bookmark | None = None
        """The end of a draft that has turned out to be the call."""
        self.muted = False
        """Drop text outside the thinking, because a grammar is about to write the answer."""
        self.literal = False
        """An answer that begins now is under a grammar."""

        self._markers = markers
        self._alphabet = markers.alphabet
        self._pieces = markers.alphabet.vocabulary.pieces
        self._tools, self._new_id = tools, new_id
        self._stop, self._answer = stop, AnswerText(stop, self._emit)
        stand_in = tools.syntax.stand_in if tools else None
        self._quotations = Quotations(markers, stand_in, answering=zone is Zone.ANSWER)
        self._half_character = b""
        self._recent: deque[str] = deque(maxlen=3)
        self._maybe_marker = self._scan_again = self._blank = ""
        self._maybe_marker_tokens = 0
        self._header: GarbledHeader | None = None
        self._after_opener: list[str] = []
        self._draft: CallReader | None = None
        self._tokens_before_draft = 0
        self._after_marker = zone is Zone.THOUGHT
        self._writing = False
        self.zone: Zone = zone
        self._enter(zone)

    @property
    def calls(self) -> int:
        return len(self.sent.whole)

    @property
    def replied(self) -> bool:
        """Whether there is any answer or call."""
        return self._answer.shown or self.sent.any_begun

    @property
    def answer(self) -> str:
        return self._answer.text

    @property
    def stop_string(self) -> str | None:
        return self._answer.stop_string

    @property
    def may_think_again(self) -> bool:
        family = self._markers.family
        return bool(
            family and (family.header or family.interleaves or not self._quotations.answering)
        )

    @property
    def unfinished_marker(self) -> str:
        return spell(self._maybe_marker)

    @property
    def settled(self) -> bool:
        """The text so far ends neither inside a character nor inside what may be a marker."""
        return not self._maybe_marker and not self._half_character

    @property
    def recent_thought(self) -> str:
        return "".join(self._recent) + self._blank

    @property
    def has_draft(self) -> bool:
        """Whether a drafted call would stand if the turn ended now."""
        return self._draft is not None or self.zone is Zone.DRAFT

    @property
    def place(self) -> Bookmark:
        opened = (self.call.written, self.call.opener) if self.call else ()
        return Bookmark(self.zone, self.thought_tokens, *opened)

    def fresh(self) -> "Reader":
        """Another one for the same request, at the end of a thought."""
        return Reader(self._markers, Zone.THOUGHT, tools=self._tools)

    def forget_line_breaks(self) -> None:
        """Those that end the thought so far are not going to be part of it."""
        self._blank = ""

    def take(self) -> list[Event]:
        taken, self.events = self.events, []
        return taken

    def decode(self, token: int) -> None:
        """Read a token that the model made."""
        if wrapped := self._alphabet.wrapped.get(token):
            text = self._broken_character() + wrapped
        else:
            data = self._half_character + self._pieces[token]
            text, used = utf_8_decode(data, "replace")
            self._half_character = data[used:]
            at_ease = not (self._maybe_marker or self._blank or self._after_marker)
            if self.zone is Zone.THOUGHT and at_ease and self._markers.is_plain(text):
                self.thought_tokens += 1  # nearly every token comes this short way
                self._emit_thought(text)
                return
        if self.zone is Zone.THOUGHT or self.zone is Zone.DRAFT:
            self.thought_tokens += 1
            self._maybe_marker_tokens += 1
        elif self._header:
            self._header.tokens += 1
        self._scan(text)

    def write(self, markers: str) -> None:
        """Read markers that we inserted."""
        self._writing = True
        self._scan(self._alphabet.mark(markers), final=True)
        self._writing = False

    def quote(self, thought: str) -> None:
        """Read thinking that we inserted. It holds no marker, whatever it looks like."""
        self.settle()
        self._text(thought)

    def settle(self) -> None:
        """Nothing will complete a character or a marker that has begun."""
        if not self.settled:
            self._scan(self._broken_character(), final=True)
        self.settle_header()

    def settle_header(self) -> None:
        """Nothing will end a garbled header, so its message has already begun."""
        if header := self._header:
            name, message = header.without_its_end()
            self._header = None
            self._emit(Markup(name))
            self._change_zone(Role.START if header.opens_thinking else Role.ANSWER, thinking=False)
            self.thought_tokens += max(header.tokens - 1, 0) * header.opens_thinking
            self._text(message)

    def mute(self) -> None:
        self.muted = True

    def unmute(self, *, literal: bool) -> None:
        self.muted, self.literal = False, literal
        if literal:  # with tools it may go either way, so its first marker still has to count
            self._enter(Zone.BETWEEN if self._tools else Zone.LITERAL)

    def reject_draft(self) -> None:
        if self.call and self.zone is Zone.DRAFT:
            self._draft, self.call = self.call, None
            self._enter(Zone.THOUGHT)
        if draft := self._draft:
            self._draft = None
            self._emit(Thought(self._blank * (self.zone is Zone.THOUGHT) + draft.written))
            self._blank = ""

    def reject_unfit_draft(self) -> None:
        """No grammar has held a draft, so it stands only as whole calls to the tools on offer."""
        if draft := self.call if self.zone is Zone.DRAFT else self._draft:
            draft.flush()
            on_offer = all(name in draft.tools.schemas for name in draft.names)
            if not (draft.calls and on_offer) or draft.rest.strip():
                self.reject_draft()

    def flush(self) -> None:
        """The turn is over, so a draft that nothing followed was the real call."""
        self.settle()
        self.reject_unfit_draft()
        if self.has_draft:
            self.call, self._draft = self.call or self._draft, None
            assert self.call
            zone = Zone.THOUGHT if self.zone is Zone.DRAFT else self.zone
            self.stood = Bookmark(zone, self.thought_tokens, self.call.written)
            self.thought_tokens, self.zone = self._tokens_before_draft, Zone.CALL
        while self.call:
            self._end_call()
            self._scan("", final=True)
        if self.zone is Zone.BETWEEN:
            self._drop_blank()
        elif self._blank:
            (self._emit_thought if self.zone is Zone.THOUGHT else self._answer.add)(self._blank)
        self._answer.end()

    def take_back(self, place: Bookmark) -> None:
        """Forget the calls, or the answer under a grammar, that followed `place`."""
        self.sent, self._blank = SentCalls(), ""
        self.thought_tokens, self.stood = place.thought_tokens, None
        self._enter(place.zone)
        if self.literal:
            self._answer, self._quotations.answering = AnswerText(self._stop, self._emit), False
        if place.zone is Zone.CALL:
            self._after_opener = [place.opener]
            self._open_call(place.opener, in_doubt=False)
            self._text(place.written.removeprefix(place.opener))
        elif place.written:
            self._emit(Thought(place.written))

    def _broken_character(self) -> str:
        half, self._half_character = self._half_character, b""
        return half.decode(errors="replace")

    def _enter(self, zone: Zone) -> None:
        self.zone = Zone.LITERAL if zone is Zone.ANSWER and self.literal else zone
        self._scanner = self._markers.scanners[self.zone]
        if zone is Zone.BETWEEN and self._quotations.closed_by == "model":
            self._scanner = self._markers.after_own_end

    def _scan(self, text: str, *, final: bool = False) -> None:
        self.just_closed = False
        rest, self._scan_again = self._scan_again + self._maybe_marker + text, ""
        while rest and self.stop_string is None:
            zone = self.zone
            plain, marker, rest = self._scanner.split(rest, final=final)
            if plain:
                # A token that is partly thought counts; one that is all marker does not.
                self._maybe_marker_tokens = int(len(rest) + len(marker or "") >= len(text))
                self._text(plain)
            if self.zone is not zone:  # the text led to where other markers count
                rest, self._scan_again = self._scan_again + (marker or "") + rest, ""
            elif marker:
                self._marker(marker)
            else:
                break
        self._maybe_marker = rest
        if not rest:
            self._maybe_marker_tokens = 0

    def _marker(self, marker: str) -> None:
        role, zone = self._markers.roles[marker], self.zone
        thinking = zone in (Zone.THOUGHT, Zone.DRAFT)
        if not self._writing and self._takes_as_text(marker, role):
            self._maybe_marker_tokens = 0
            return
        if self._header:
            role = self._role_after(self._header, marker, role)
        if role is Role.HEADER:
            self._header = GarbledHeader(self._markers.thinking_channel)
        elif role is Role.BODY:
            role = Role.ANSWER
        if role is Role.CALL:
            self._begin_call(marker, thinking)
        else:
            self.thought_tokens -= self._maybe_marker_tokens * thinking
            self._change_zone(role, thinking)
            self._drop_blank()
            self._emit(Markup(spell(marker)))
        self._maybe_marker_tokens = 0

    def _takes_as_text(self, marker: str, role: Role) -> bool:
        """Pass a marker on as text, or hold it, if it is or may be a quotation."""
        if self.call:
            quoted = self.call.in_string
        elif self.zone is Zone.THOUGHT:
            quoted = role is Role.START and not self._after_marker
        elif self.zone is Zone.ANSWER:
            meaning = self._quotations.meaning(marker, self._answer, self._blank)
            if meaning in (Meaning.TRAILER, Meaning.SECOND_END):
                family = self._markers.family if meaning is Meaning.SECOND_END else None
                before = family.gap[:1] if family else None
                self._answer.hold(self._take_blank(), spell(marker), markup_before=before)
                return True
            quoted = meaning is Meaning.TEXT
        else:
            quoted = False
        if quoted:
            self._text(marker)
        return quoted

    def _role_after(self, header: GarbledHeader, marker: str, role: Role) -> Role:
        """Any marker ends a garbled header, and the one that ends all headers opens its channel."""
        self._header = None
        self._drop_blank()
        self._emit(Markup(header.text))
        ends_header = marker == self._markers.body
        return Role.START if ends_header and header.opens_thinking else role

    def _change_zone(self, role: Role, thinking: bool) -> None:
        if self.call and thinking and self.call.calls and not self.call.in_arguments:
            self._draft, self.call = self.call, None
        elif thinking or role is Role.START:
            self.reject_draft()
        elif self.call:
            self._end_call()
        if role is Role.START:
            self._answer.end()
            self._enter(Zone.THOUGHT)
        elif role is Role.ANSWER:
            self._enter(Zone.ANSWER)
            self._quotations.answering |= not self._markers.channels
        elif role is Role.END and (thinking or self._markers.channels):
            if thinking:
                self._quotations.closed_by = "us" if self._writing else "model"
            self._enter(Zone.BETWEEN)
            self.just_closed = thinking
        self._after_marker = self.zone is not Zone.ANSWER or not self.replied

    def _begin_call(self, marker: str, thinking: bool) -> None:
        assert self._tools
        opener, self._after_opener = spell(marker), [marker]
        if thinking:
            self._tokens_before_draft = self.thought_tokens - self._maybe_marker_tokens
            self.call = CallReader(self._tools, opener, self._new_id)
            self._enter(Zone.DRAFT)
            return
        self.reject_draft()
        if not self._quotations.answering:
            self._drop_blank()
        mid_text = self.zone is Zone.ANSWER and not self._answer.is_at_a_break(self._blank)
        self._open_call(opener, in_doubt=mid_text or opener == self._tools.syntax.stand_in)

    def _open_call(self, opener: str, *, in_doubt: bool) -> None:
        assert self._tools
        self.call = CallReader(self._tools, opener, self._new_id, in_doubt=in_doubt)
        self._enter(Zone.CALL)

    def _text(self, text: str) -> None:
        if self.call:
            self._call_text(self.call, text)
        elif self._header:
            self._header.text += self._alphabet.show(text)
            if self._header.overlong:
                self.settle_header()
        elif self.zone is Zone.THOUGHT:
            self._emit_thought(self._trimmed(self._alphabet.show(text)))
        elif self.muted:
            self._emit(Markup(spell(text)))
        elif self.zone is Zone.LITERAL:
            self._answer.add(self._alphabet.show(text))
        elif self.zone is Zone.BETWEEN and not self._alphabet.show(text).strip():
            self._blank += self._alphabet.show(text)
        else:
            self.reject_draft()
            self._enter(Zone.ANSWER)
            self._answer.add(shown := self._trimmed(self._alphabet.show(text)))
            self._quotations.answering |= bool(shown.strip())

    def _trimmed(self, text: str) -> str:
        """Drop newlines that follow a marker, and hold back those that may precede one."""
        text = self._blank + text
        if self._after_marker:
            kept = text.lstrip("\n")
            self._blank = text[: len(text) - len(kept)]
            self._drop_blank()
            text, self._after_marker = kept, not kept
        body = text.rstrip("\n")
        self._blank = text[len(body) :]
        return body

    def _drop_blank(self) -> None:
        if self._blank:
            self._emit(Markup(self._take_blank()))

    def _take_blank(self) -> str:
        blank, self._blank = self._blank, ""
        return blank

    def _call_text(self, call: CallReader, text: str) -> None:
        call.decode(text)
        if not call.names:
            self._after_opener.append(text)
        if self.zone is Zone.DRAFT:
            if call.done:  # the thinking went on, so it was no more than a draft
                self.reject_draft()
        elif call.done:
            self._end_call()
        else:
            self._pass_on(call)

    def _end_call(self) -> None:
        call, self.call = self.call, None
        assert call
        call.flush()
        self._pass_on(call)
        self._enter(Zone.ANSWER)
        if not call.names:  # The opener was only mentioned, and what followed it may hold another.
            opener, *rest = self._after_opener
            self._text(opener)
            self._scan_again = "".join(rest)
            return
        self._after_marker, self._blank = False, ""
        if call.rest.strip():
            self._answer.add(call.rest.lstrip("\n"))

    def _pass_on(self, call: CallReader) -> None:
        if call.events:
            self._answer.end()
            self._drop_blank()
        for event in call.events:
            self.sent.note(event)
            self._emit(event)
        call.events = []

    def _emit_thought(self, text: str) -> None:
        if text:
            self._recent.append(text)
            self._emit(Thought(text))

    def _emit(self, event: Event) -> None:
        events.append(self.events, event)
