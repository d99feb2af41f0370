"""Rules for the strings of a schema."""

from thinkcap_backends.grammar.gbnf.formats import FORMATS
from thinkcap_backends.grammar.gbnf.members import Spelling
from thinkcap_backends.grammar.gbnf.notation import Grammar, literal
from thinkcap_backends.grammar.gbnf.pattern import Pattern
from thinkcap_backends.grammar.limits import TooLarge, Unsupported
from thinkcap_backends.grammar.syntax import GEMMA_QUOTE
from thinkcap_backends.leg import Json

_HEX = "[0-9a-fA-F]"
_BANNED = r'"\\\x00-\x1F'
_CHARACTER = rf'[^{_BANNED}] | "\\" (["\\/bfnrt] | "u" {_HEX}{{4}})'
# Where characters are counted, the two escapes of an emoji have to count as one.
_WHOLE_CHARACTER = (
    rf'[^{_BANNED}] | "\\" (["\\/bfnrt] | "u" ([0-9a-ce-fA-CE-F] {_HEX} | [dD] [0-7]'
    rf' | [dD] [89abAB] {_HEX}{{2}} "\\u" [dD] [c-fC-F]) {_HEX}{{2}})'
)
_ESCAPE_IN_NAME = (
    rf'"\\" (["\\bfnrt] | "u" ("00" [0189a-fA-F] | "0" [1-9a-fA-F] {_HEX}'
    rf" | [1-9a-fA-F] {_HEX}{{2}}) {_HEX})"
)


class Strings:
    """Adds rules for strings to a grammar."""

    def __init__(self, grammar: Grammar, *, lenient: bool) -> None:
        self._grammar = grammar
        self._lenient = lenient

    def json(self, schema: Json) -> str:
        if not (inside := self._patterned(schema, escaped=True)):
            least, most = schema.get("minLength", 0), schema.get("maxLength")
            character = _WHOLE_CHARACTER if least or most else _CHARACTER
            inside = self._grammar.repeat(character, least, most)
        return f'"\\"" {inside} "\\""'

    def gemma(self, schema: Json, token: int | None) -> str:
        """`token` is the quote's. The same characters out of other tokens do not end a string."""
        if token is None:
            quote, text = literal(GEMMA_QUOTE), self._grammar.without((GEMMA_QUOTE,))
        else:
            quote, text = f"<[{token}]>", self._grammar.repeat(f"!<[{token}]>", 0, None)
        return f"{quote} {self.bare(schema) or text} {quote}"

    def bare(self, schema: Json) -> str | None:
        """A string that only a tag ends, if its pattern leaves no doubt about where that is."""
        return self._patterned(schema, escaped=False)

    def json_names(self) -> Spelling:
        grammar = self._grammar
        return Spelling(_BANNED, grammar.repeat(_CHARACTER, 0, None), grammar.rule(_ESCAPE_IN_NAME))

    def bare_names(self, banned: str) -> Spelling:
        return Spelling(banned, self._grammar.repeat(f"[^{banned}]", 0, None))

    def _patterned(self, schema: Json, *, escaped: bool) -> str | None:
        """The first of `pattern` and `format` that a grammar can say. It stands in for the rest."""
        expressions = schema.get("pattern"), FORMATS.get(schema.get("format", ""))
        rules = (self._translated(each, escaped) for each in expressions if each is not None)
        return next(filter(None, rules), None)

    def _translated(self, expression: str, escaped: bool) -> str | None:
        def make() -> str | None:
            pattern = Pattern(self._grammar, escaped=escaped)
            try:
                rule = pattern.translate(expression)
            except Unsupported as error:
                if isinstance(error, TooLarge) or not self._lenient:
                    raise
                return None
            return rule if escaped or not pattern.allows_tags else None

        return self._grammar.once(("pattern", expression, escaped), make)
