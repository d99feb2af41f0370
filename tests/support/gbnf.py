"""Short ways to compile a constraint."""

from thinkcap_backends.grammar.gbnf.compiler import compile_gbnf
from thinkcap_backends.grammar.kinds import OpenCall, Schema


def answer_grammar(schema, plain_numbers=False):
    return compile_gbnf(Schema(schema, plain_numbers)).grammar


def call_grammar(tools, opener, written):
    compiled = compile_gbnf(OpenCall(tools, opener, written))
    return compiled and compiled.grammar
