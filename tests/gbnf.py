"""Short ways to compile a constraint."""

from thinkcap_backends.constraints.kinds import OpenCall, Schema
from thinkcap_backends.gbnf.compiler import compile_gbnf


def answer_grammar(schema, plain_numbers=False):
    return compile_gbnf(Schema(schema, plain_numbers)).grammar


def call_grammar(tools, opener, written):
    compiled = compile_gbnf(OpenCall(tools, opener, written))
    return compiled and compiled.grammar
