"""GBNF grammars that keep answers and tool calls valid."""
