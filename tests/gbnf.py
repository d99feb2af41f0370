"""Short ways to compile a constraint."""

from thinkcap_backends.constraints.kinds import OpenCall, Schema
from thinkcap_backends.gbnf.compiler import compile_gbnf


def answer_grammar(schema):
    return compile_gbnf(Schema(schema)).grammar


def unenforced_keywords(schema):
    return list(compile_gbnf(Schema(schema)).unenforced)


def call_grammar(tools, opener, written):
    compiled = compile_gbnf(OpenCall(tools, opener, written))
    return compiled and compiled.grammar
