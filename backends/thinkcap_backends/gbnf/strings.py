"""Rules for the strings of a schema."""

from thinkcap_backends.constraints.limits import TooLarge, Unsupported
from thinkcap_backends.constraints.syntax import GEMMA_QUOTE
from thinkcap_backends.gbnf.formats import FORMATS
from thinkcap_backends.gbnf.members import Spelling
from thinkcap_backends.gbnf.notation import MOST_REPEATS, Grammar, literal
from thinkcap_backends.gbnf.pattern import Pattern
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
    """Adds rules for strings to a grammar, and notes the keywords that they do not hold."""

    def __init__(self, grammar: Grammar, unenforced: set[str], *, lenient: bool) -> None:
        self._grammar = grammar
        self._unenforced = unenforced
        self._lenient = lenient

    def json(self, schema: Json) -> str:
        if not (inside := self._patterned(schema, escaped=True)):
            least, most = schema.get("minLength", 0), schema.get("maxLength")
            if (most or 0) > MOST_REPEATS:
                self._unenforced.add("maxLength")
            character = _WHOLE_CHARACTER if least or most else _CHARACTER
            inside = self._grammar.repeat(character, least, most)
        return f'"\\"" {inside} "\\""'

    def gemma(self, schema: Json) -> str:
        quote = literal(GEMMA_QUOTE)
        inside = self.bare(schema)
        return (
            f"{quote} {inside} {quote}"
            if inside
            else f"{quote} {self._grammar.through(GEMMA_QUOTE)}"
        )

    def bare(self, schema: Json) -> str | None:
        """A string that only a tag ends, if its pattern leaves no doubt about where that is."""
        return self._patterned(schema, escaped=False)

    def json_names(self) -> Spelling:
        grammar = self._grammar
        return Spelling(_BANNED, grammar.repeat(_CHARACTER, 0, None), grammar.rule(_ESCAPE_IN_NAME))

    def bare_names(self, banned: str) -> Spelling:
        return Spelling(banned, self._grammar.repeat(f"[^{banned}]", 0, None))

    def _patterned(self, schema: Json, *, escaped: bool) -> str | None:
        """The first of `pattern` and `format` that can be held to. It stands in for the rest."""
        held = None
        for key in ("pattern", "format"):
            if key not in schema:
                continue
            expression = schema[key] if key == "pattern" else FORMATS.get(schema[key])
            found = None if held or expression is None else self._translated(expression, escaped)
            if not found or not found[1].exact:
                self._unenforced.add(key)
            held = held or found
        if not held or (held[1].allows_tags and not escaped):
            return None
        rule, pattern = held
        if pattern.shortest < schema.get("minLength", 0):
            self._unenforced.add("minLength")
        if pattern.longest > schema.get("maxLength", pattern.longest):
            self._unenforced.add("maxLength")
        return rule

    def _translated(self, expression: str, escaped: bool) -> tuple[str, Pattern] | None:
        def make() -> tuple[str, Pattern] | None:
            pattern = Pattern(self._grammar, escaped=escaped)
            try:
                rule = pattern.translate(expression)
            except Unsupported as error:
                if isinstance(error, TooLarge) or not self._lenient:
                    raise
                return None
            return (rule, pattern) if rule else None

        return self._grammar.once(("pattern", expression, escaped), make)
