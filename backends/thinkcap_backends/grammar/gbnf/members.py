"""Rules for the members of an object or the arguments of a call: their order, and their names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from thinkcap_backends.grammar.gbnf.notation import Grammar, escape, literal
from thinkcap_backends.grammar.limits import Unsupported

_MOST_TRACKED = 6  # each one more doubles the rules
_MOST_STATES = 64
_STRIDE = 64
_WIDEST = 2000


@dataclass(frozen=True)
class Members:
    """The rule of each member, from its name to the end of its value."""

    named: Mapping[str, str]
    required: Collection[str]
    other: str | None
    """For any member that is not named."""
    comma: str


def in_order(grammar: Grammar, members: Members) -> str:
    """One member or more, none of them before a required one that the schema lists ahead of it.

    The model does not see the schema, and authors count on the order, as with a reason that comes
    before a verdict. Optional members keep their order too where there are too many to track.
    """
    needed: list[str] = []
    spare: dict[str, int] = {}  # how many required members come before each optional one
    for name in members.named:
        if name in members.required:
            needed.append(name)
        else:
            spare[name] = len(needed)
    on_offer = (sum(n <= count for n in spare.values()) for count in range(len(needed) + 1))
    if not 0 < len(spare) <= _MOST_TRACKED or sum(2**n for n in on_offer) > _MOST_STATES:
        return _in_schema_order(grammar, members)

    @cache
    def rest(count: int, used: frozenset[str]) -> str:
        """What may follow that many required members and those optional ones."""
        steps = [(name, count + 1, used) for name in needed[count : count + 1]]
        steps += [(n, count, used | {n}) for n in spare if spare[n] <= count and n not in used]
        options = [f"{members.named[name]} {then(done, seen)}" for name, done, seen in steps]
        if not members.other or count < len(needed):
            return grammar.either(options) if options else ""
        own = grammar.reserve()
        options.append(f"{members.other} ({members.comma} {own})?")
        return grammar.define(own, " | ".join(options))

    def then(count: int, used: frozenset[str]) -> str:
        more = rest(count, used)
        return more and f"({members.comma} {more}){'?' * (count == len(needed))}"

    return rest(0, frozenset())


def _in_schema_order(grammar: Grammar, members: Members) -> str:
    comma, rule = members.comma, grammar.rule
    _check_width(len(members.named) - len(members.required))
    # It is built from the end. `onward` holds each member that may come next, with all after it.
    onward, may_end = [], True
    if members.other:
        onward = [rule(f"{members.other} {grammar.repeat(f'{comma} {members.other}', 0, None)}")]
    first = onward[0] if onward else ""
    for name in reversed(list(members.named)):
        after = f"({comma} {first}){'?' * may_end}" if first else ""
        present = rule(f"{members.named[name]} {after}")
        if name in members.required:
            onward, may_end, first = [present], False, present
            continue
        onward.append(present)
        # llama.cpp refuses a chain of over 256 rules, so now and then one lists many at once.
        first = grammar.either(onward if len(onward) == _STRIDE else filter(None, (present, first)))
        onward = [first] if len(onward) == _STRIDE else onward
    return first


def in_any_order(grammar: Grammar, members: Members) -> str:
    """One member or more, with all the required ones among them."""
    comma, rule = members.comma, grammar.rule
    _check_width(len(members.named))
    needed = [rule(body) for name, body in members.named.items() if name in members.required]
    spare = [body for name, body in members.named.items() if name not in members.required]
    most = None if members.other else len(spare)  # a member may come twice, but not for ever
    before = further = optional = ""
    if spare or members.other:
        optional = grammar.either([*spare, *filter(None, [members.other])])
        further = grammar.repeat(f"{comma} {optional}", 0, most)
    if not needed:
        return optional and rule(f"{optional} {further}")
    if optional:
        before = grammar.repeat(f"{optional} {comma}", 0, most)
    between = rule(f"{further} {comma}")
    each = _each_once if len(needed) <= _MOST_TRACKED else _as_many
    return rule(f"{before} {each(grammar, needed, between)} {further}")


def _check_width(count: int) -> None:
    """llama.cpp's time for a token grows with the square of the members that may come next."""
    if count > _WIDEST:
        raise Unsupported(f"an object is over the limit of {_WIDEST} optional members")


def _each_once(grammar: Grammar, needed: Sequence[str], between: str) -> str:
    """There is a rule for every set of members that may still be missing, indexed by its bits."""
    rules = [""]
    for missing in range(1, 2 ** len(needed)):
        steps = [(member, missing ^ 1 << n) for n, member in enumerate(needed) if missing >> n & 1]
        options = (
            f"{member} {between} {rules[rest]}" if rest else member for member, rest in steps
        )
        rules.append(grammar.either(options))
    return rules[-1]


def _as_many(grammar: Grammar, needed: Sequence[str], between: str) -> str:
    """Only counts them, so a model could leave one out, but only by writing another twice."""
    return f" {between} ".join([grammar.either(needed)] * len(needed))


@dataclass(frozen=True)
class Spelling:
    """How the names of members are written."""

    banned: str
    """The characters that cannot stand in a name as they are, as the inside of a class."""
    rest: str
    """Any run of a name's characters."""
    escapes: str = ""
    """Escapes, none of which stands for a printable ASCII character other than `"` and `\\`."""


def other_name(grammar: Grammar, names: Iterable[str], spelling: Spelling) -> str:
    """Any name but these, or a listed member could pass for an unlisted one with any value."""
    tree: dict[str, Any] = {}
    for name in names:
        grammar.work.spend(len(name))
        node = tree
        for character in name:
            node = node.setdefault(character, {})
        node[""] = {}
    if not spelling.escapes:
        tree[""] = {}  # without quotes, an empty name cannot be read
    start = grammar.reserve()
    waiting = [(start, tree)]
    while waiting:
        name, node = waiting.pop()
        plain = [c for c in node if c and c.isprintable() and c not in '"\\']
        taken = "".join(map(escape, filter(None, node)))
        options = [f"[^{spelling.banned}{taken}] {spelling.rest}"]
        if spelling.escapes and "".join(node).isascii() and node.keys() <= {"", *plain}:
            options.append(f"{spelling.escapes} {spelling.rest}")
        for character in plain:
            waiting.append((grammar.reserve(), node[character]))
            options.append(f"{literal(character)} {waiting[-1][0]}")
        grammar.define(name, " | ".join(options + ['""'] * ("" not in node)))
    return start
