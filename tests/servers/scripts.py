"""One puppet for all tests of a server, because a server takes a minute to start."""

from tests.support.puppet import EOS, MARKERS
from tests.support.scripts import CALL, thinks

# No word begins another, or Ollama would read " w12" back as " w1" and "2".
THOUGHT = [f" p{n:03}.\n\n" if n % 40 == 39 else f" w{n:03}" for n in range(700)]
SPLIT = 99
"""This token and the next are the two halves of an emoji."""
THOUGHT[SPLIT : SPLIT + 2] = b" e\xf0\x9f", b"\x98\x80e"
SIGN = "@@"
"""With this in its prompt, the puppet calls a tool, and no probe finds it sure."""
QUITS = "@quit@"
"""After this, it ends its turn."""

PUPPET = thinks(THOUGHT, markers=[*MARKERS, SIGN, QUITS], trigger=SIGN)
PUPPET["chains"] += [["\n", "\\boxed"], ["d", "{42", "}\n\t", "</think>"], [QUITS, " so", EOS]]
PUPPET["later"] = [["\n\n", *CALL, EOS], ["d", "{7", "} ", "Wait", ",", " no", ".\n\n"]]

# Ollama tokenizes each leg afresh, so it has to know the thought's words in order to go on.
WORDS = [piece for piece in THOUGHT if isinstance(piece, str)]
FOR_OLLAMA = PUPPET | {"markers": [*PUPPET["markers"], *WORDS, *CALL[1:-1]], "arch": "qwen3"}
GO_TEMPLATE = """\
{{- if .Tools }}<|im_start|>system
Tools: {{ .Tools }}<|im_end|>
{{ end }}
{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 -}}
<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>
{{ .Thinking }}
</think>

{{ end }}{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ if and $last (ne .Role "assistant") }}<|im_start|>assistant
{{ if and $.IsThinkSet (not $.Think) }}<think>

</think>

{{ end }}{{ end }}{{ end }}"""
