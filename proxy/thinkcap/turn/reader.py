"""Turns tokens into what the client sees, and counts the ones that are thinking."""

from codecs import utf_8_decode
from collections import deque
from collections.abc import Callable, Sequence

from thinkcap.core import events
from thinkcap.core.events import Answer, CallArguments, CallEnd, CallStart, Event, Markup, Thought
from thinkcap.model.alphabet import spell
from thinkcap.model.families.calls import CallReader
from thinkcap.model.families.scanner import Scanner
from thinkcap.model.markers import Markers, Role, Zone
from thinkcap.turn.header import GarbledHeader
from thinkcap_backends.constraints.tools import Toolset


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
        self.replied = False
        """Whether there is any answer or call."""
        self.whole_calls: list[str] = []
        """Each one's name and arguments."""
        self.call: CallReader | None = None
        self.just_closed = False
        """The last token completed the end marker."""
        self.stop_string: str | None = None
        self.muted = False
        """Drop text outside the thinking, because a grammar is about to write the answer."""
        self.literal = False
        """An answer that begins now is under a grammar."""

        self._markers = markers
        self._alphabet = markers.alphabet
        self._pieces = markers.alphabet.vocabulary.pieces
        self._tools, self._new_id = tools, new_id
        self._stops = Scanner(stop) if stop else None
        self._half_character = b""
        self._recent: deque[str] = deque(maxlen=3)
        self._maybe_marker = self._maybe_stop = self._blank = ""
        self._maybe_marker_tokens = 0
        self._header: GarbledHeader | None = None
        self._call_so_far: list[str] = []
        self._draft: CallReader | None = None
        self._tokens_before_draft = 0
        self._after_marker = zone is Zone.THOUGHT
        self._enter(zone)

    @property
    def calls(self) -> int:
        return len(self.whole_calls)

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
        self._scan(self._alphabet.mark(markers), final=True)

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

    def flush(self) -> None:
        """The turn is over, so a draft that nothing followed was the real call."""
        self.settle()
        if self.has_draft:
            self.thought_tokens = self._tokens_before_draft
            self.call, self._draft, self.zone = self.call or self._draft, None, Zone.CALL
        if self.call:
            self._end_call()
        if self.zone is Zone.BETWEEN:
            self._drop_blank()
        elif self._blank:
            (self._emit_thought if self.zone is Zone.THOUGHT else self._emit_answer)(self._blank)
        self._emit_answer("", final=True)

    def _broken_character(self) -> str:
        half, self._half_character = self._half_character, b""
        return half.decode(errors="replace")

    def _enter(self, zone: Zone) -> None:
        self.zone = Zone.LITERAL if zone is Zone.ANSWER and self.literal else zone
        self._scanner = self._markers.scanners[self.zone]

    def _scan(self, text: str, *, final: bool = False) -> None:
        self.just_closed = False
        rest = self._maybe_marker + text
        while rest and self.stop_string is None:
            zone = self.zone
            plain, marker, rest = self._scanner.split(rest, final=final)
            if plain:
                # A token that is partly thought counts; one that is all marker does not.
                self._maybe_marker_tokens = int(len(rest) + len(marker or "") >= len(text))
                self._text(plain)
            if marker and self.zone is not zone:  # the text led to where other markers count
                rest = marker + rest
            elif marker:
                self._marker(marker)
            elif self.zone is zone:
                break
        self._maybe_marker = rest
        if not rest:
            self._maybe_marker_tokens = 0

    def _marker(self, marker: str) -> None:
        role, zone = self._markers.roles[marker], self.zone
        thinking = zone in (Zone.THOUGHT, Zone.DRAFT)
        if self._header:
            role = self._role_after(self._header, marker, role)
        if role is Role.HEADER:
            self._header = GarbledHeader(self._markers.thinking_channel)
        elif role is Role.BODY:
            role = Role.ANSWER
        if role is Role.CALL:
            self._begin_call(spell(marker), thinking)
        else:
            self.thought_tokens -= self._maybe_marker_tokens * thinking
            self._change_zone(role, thinking)
            self._drop_blank()
            self._emit(Markup(spell(marker)))
        self._maybe_marker_tokens = 0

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
            self._emit_answer("", final=True)
            self._enter(Zone.THOUGHT)
        elif role is Role.ANSWER:
            self._enter(Zone.ANSWER)
        elif role is Role.END and (thinking or self._markers.channels):
            self._enter(Zone.BETWEEN)
            self.just_closed = thinking
        self._after_marker = self.zone is not Zone.ANSWER or not self.replied

    def _begin_call(self, opener: str, thinking: bool) -> None:
        assert self._tools
        if thinking:
            self._tokens_before_draft = self.thought_tokens - self._maybe_marker_tokens
        else:
            self.reject_draft()
            self._drop_blank()
            self._emit_answer("", final=True)
        self.call = CallReader(self._tools, opener, self._new_id)
        self._enter(Zone.DRAFT if thinking else Zone.CALL)

    def _text(self, text: str) -> None:
        if self.call:
            self._call_text(self.call, spell(text))
        elif self._header:
            self._header.text += self._alphabet.show(text)
            if self._header.overlong:
                self.settle_header()
        elif self.zone is Zone.THOUGHT:
            self._emit_thought(self._trimmed(self._alphabet.show(text)))
        elif self.muted:
            self._emit(Markup(spell(text)))
        elif self.zone is Zone.LITERAL:
            self._emit_answer(self._alphabet.show(text))
        elif self.zone is Zone.BETWEEN and not self._alphabet.show(text).strip():
            self._blank += self._alphabet.show(text)
        else:
            self.reject_draft()
            self._enter(Zone.ANSWER)
            self._emit_answer(self._trimmed(self._alphabet.show(text)))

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
            self._emit(Markup(self._blank))
            self._blank = ""

    def _call_text(self, call: CallReader, text: str) -> None:
        call.decode(text)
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
        if not call.done:
            call.flush()
        self._pass_on(call)
        self._enter(Zone.ANSWER)
        self._after_marker, self._blank = False, ""
        if call.rest.strip():
            self._emit_answer(call.rest.lstrip("\n"))

    def _pass_on(self, call: CallReader) -> None:
        for event in call.events:
            if isinstance(event, CallStart):
                self._call_so_far = [event.name]
            elif isinstance(event, CallArguments):
                self._call_so_far.append(event.text)
            elif isinstance(event, CallEnd):
                self.whole_calls.append("".join(self._call_so_far))
            self.replied = True
            self._emit(event)
        call.events = []

    def _emit_thought(self, text: str) -> None:
        if text:
            self._recent.append(text)
            self._emit(Thought(text))

    def _emit_answer(self, text: str, *, final: bool = False) -> None:
        if self._stops and self.stop_string is None:
            text, self.stop_string, self._maybe_stop = self._stops.split(
                self._maybe_stop + text, final=final
            )
        elif self.stop_string is not None:
            return
        if text:
            self.replied = self.replied or not text.isspace()
            self._emit(Answer(text))

    def _emit(self, event: Event) -> None:
        events.append(self.events, event)
