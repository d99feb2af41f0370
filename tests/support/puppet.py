"""A puppet: a tiny real GGUF model that says what a script tells it to.

A puppet loads in any llama.cpp build, in a fraction of a second and with no download. It has a
real KV cache and, as `qwen35`, real recurrent state that cannot be rolled back, so cache reuse,
overruns and split characters behave as they do with a large model. As `spark2_5`, its first layer
has a sliding window, and as `qwen3` it has plain attention.

A script is a list of chains, and a chain is a list of pieces, each one token. The next token
depends on the last one alone, so a piece is used once, and a piece that is repeated closes a
loop. Channel formats use one token in two places, so there is one exception: once the `trigger`
piece is in the context, the `later` chains take precedence. Scripted pieces are tokens that the
tokenizer never produces from text, so a prompt that is rebuilt from text misses the cache.

How it works: every token has a random code. A token's embedding holds the code of its successor,
and the output matrix holds each token's own code. The last layer looks for the trigger and, if it
is there, overrides the successor with the later one.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

Chain = Sequence[str | bytes]

CODE = 80  # an embedding is: successor's code, later successor's code, then the three flags
ONE, IS_TRIGGER, SAW_TRIGGER = range(2 * CODE, 2 * CODE + 3)
WIDTH, HEAD, HIDDEN = 192, 32, 96
HYBRID, SLIDING, ATTENTION = "qwen35", "spark2_5", "qwen3"
WINDOW = 128
STATE_HEADS, CONV = 2, 4
EOS = "<|im_end|>"
TURN = "assistant\n"  # the generation prompt's last token
CONTROL = ["<|im_start|>", EOS]
MARKERS = [TURN, "<think>", "</think>", "<tool_call>", "</tool_call>"]
ANSWER = ["The", " answer", " is", " 42", EOS]
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}
Call one as <tool_call>
{"name": <name>, "arguments": <object>}
</tool_call><|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}{{ m.content or '' }}
{%- for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and not enable_thinking %}<think>

</think>

{% endif %}{% endif %}"""
_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _SHOWN]
_SPELLING = {b: chr(b) for b in _SHOWN} | {b: chr(256 + n) for n, b in enumerate(_HIDDEN)}
MERGE = [_SPELLING[ord("\n")]] * 2


def write(
    path: Path,
    chains: Sequence[Chain],
    *,
    arch: str = HYBRID,
    template: str = TEMPLATE,
    control: Sequence[str] = CONTROL,
    markers: Sequence[str] = MARKERS,
    answer: Chain = ANSWER,
    later: Sequence[Chain] = (),
    trigger: str | None = None,
    sway: float = 0,
    suppress: Sequence[str] = (),
    ballast: int = 0,
    fork: Chain = (),
) -> list[bytes]:
    """Write the model and return its vocabulary. Any unscripted token leads to `answer`.

    The last of `control` ends a turn. With some `sway`, the logits depend a little on all that
    the first layer remembers, which shows whether a state was restored faithfully. `ballast`
    widens the layers by units that do nothing, which slows the puppet to a real model's pace.
    Wherever the first piece of `fork` is due, the others are as likely, so that a bias can choose.
    """
    rng = np.random.default_rng(0)
    vocab, embeddings, codes = compose(rng, chains, control, markers, answer, later, trigger)
    if fork:
        first, *others = (vocab.index(_bytes(piece)) for piece in fork)
        codes[others] = codes[first]
    out = gguf.GGUFWriter(path, arch)
    out.add_name("puppet")
    _add_tokenizer(out, vocab, control, markers, template)
    if suppress:
        out.add_array("tokenizer.ggml.suppress_tokens", [vocab.index(_bytes(p)) for p in suppress])
    _add_layers(out, rng, arch, sway, HIDDEN + ballast)
    out.add_tensor("token_embd.weight", embeddings)
    out.add_tensor("output.weight", codes)
    _finish(out)
    return vocab


def compose(rng, chains, control, markers, answer, later, trigger):
    """The vocabulary, the embeddings and the output matrix."""
    scripted = (["\n\n"], control, markers, answer, *chains, *later)
    vocab = [bytes([b]) for b in range(256)] + [_bytes(p) for chain in scripted for p in chain]
    vocab = list(dict.fromkeys(vocab))
    index = {piece: i for i, piece in enumerate(vocab)}

    def successors(*script: Chain) -> np.ndarray:
        table = np.full(len(vocab), index[_bytes(answer[0])])
        for piece, following in (pair for chain in script for pair in pairwise(chain)):
            table[index[_bytes(piece)]] = index[_bytes(following)]
        return table

    codes = np.zeros((len(vocab), WIDTH), np.float16)
    codes[:, :CODE] = rng.choice([-1, 1], size=(len(vocab), CODE))
    embeddings = codes[successors(answer, *chains)]
    embeddings[:, CODE:ONE] = codes[successors(answer, *chains, *later), :CODE]
    embeddings[:, ONE] = 1
    if trigger is not None:
        embeddings[index[_bytes(trigger)], IS_TRIGGER] = 1
    return vocab, embeddings, codes


def write_with_tokenizer_of(source: Path, path: Path) -> None:
    """A model that says nothing useful, but has the real vocabulary in `source`."""
    fields = gguf.GGUFReader(source).fields
    out = gguf.GGUFWriter(path, ATTENTION)
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml"):
            out.add_key_value(name, field.contents(), *field.types[:2])
    out.add_chat_template("{{ bos_token }}" + TEMPLATE)
    _add_layers(out, np.random.default_rng(0), ATTENTION)
    size = len(fields["tokenizer.ggml.tokens"].data)
    out.add_tensor("token_embd.weight", np.ones((size, WIDTH), np.float16))
    _finish(out)


def _finish(out: gguf.GGUFWriter) -> None:
    out.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    save(out)


def save(out: gguf.GGUFWriter) -> None:
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _bytes(piece: str | bytes) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece


def spelt(piece: bytes) -> str:
    return "".join(_SPELLING[byte] for byte in piece)


def _add_tokenizer(
    out: gguf.GGUFWriter,
    vocab: list[bytes],
    control: Sequence[str],
    markers: Sequence[str],
    template: str,
) -> None:
    kinds = {_bytes(p): gguf.TokenType.CONTROL for p in control}
    kinds |= {_bytes(p): gguf.TokenType.USER_DEFINED for p in markers}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("qwen2")
    out.add_token_list([p.decode() if p in kinds else spelt(p) for p in vocab])
    out.add_token_types([kinds.get(p, gguf.TokenType.NORMAL) for p in vocab])
    out.add_token_merges([" ".join(MERGE)])
    out.add_bos_token_id(vocab.index(_bytes(control[0])))
    out.add_eos_token_id(vocab.index(_bytes(control[-1])))
    out.add_add_bos_token(False)
    out.add_chat_template(template)


def _add_layers(
    out: gguf.GGUFWriter, rng: np.random.Generator, arch: str, sway: float = 0, hidden: int = HIDDEN
) -> None:
    hybrid = arch == HYBRID
    out.add_context_length(131072)
    out.add_embedding_length(WIDTH)
    out.add_feed_forward_length(hidden)
    out.add_block_count(2)
    out.add_head_count(1)
    out.add_head_count_kv(1)
    out.add_key_length(HEAD)
    out.add_value_length(HEAD)
    out.add_rope_dimension_count(HEAD)
    out.add_rope_freq_base(1e9)  # leaves a head's last dimension all but unrotated
    out.add_layer_norm_rms_eps(1e-6)
    if hybrid:
        out.add_rope_dimension_sections([6, 5, 5, 0])
        out.add_full_attention_interval(2)
        out.add_ssm_conv_kernel(CONV)
        out.add_ssm_inner_size(HEAD * STATE_HEADS)
        out.add_ssm_state_size(HEAD)
        out.add_ssm_time_step_rank(STATE_HEADS)
        out.add_ssm_group_count(STATE_HEADS)
    if arch == SLIDING:
        out.add_sliding_window(WINDOW)
        out.add_array(f"{arch}.attention.sliding_window_pattern", [True, False])
    for n, layer in enumerate(layers(rng, arch, sway, hidden)):
        for name, values in layer.items():
            out.add_tensor(f"blk.{n}.{name}", values.astype(np.float32))


def layers(rng: np.random.Generator, arch: str, sway: float = 0, hidden: int = HIDDEN) -> list:
    hybrid = arch == HYBRID
    heads, conv, inner = STATE_HEADS, CONV, HEAD * STATE_HEADS
    common = {
        "attn_norm.weight": np.ones(WIDTH),
        "post_attention_norm.weight" if hybrid else "ffn_norm.weight": np.ones(WIDTH),
        "ffn_gate.weight": np.zeros((hidden, WIDTH)),
        "ffn_up.weight": np.eye(hidden, WIDTH, CODE),
        "ffn_down.weight": np.eye(WIDTH, hidden) * (np.arange(hidden) < CODE),
    }
    attention = {
        "attn_q.weight": np.zeros((HEAD * (2 if hybrid else 1), WIDTH)),
        "attn_k.weight": np.zeros((HEAD, WIDTH)),
        "attn_v.weight": np.zeros((HEAD, WIDTH)),
        "attn_output.weight": np.zeros((WIDTH, HEAD)),
        "attn_q_norm.weight": np.full(HEAD, 2),
        "attn_k_norm.weight": np.full(HEAD, 2),
    }
    if arch == SLIDING:  # it has a gate, and does not normalize queries and keys
        del attention["attn_q_norm.weight"], attention["attn_k_norm.weight"]
        attention["attn_gate.weight"] = np.zeros((1, WIDTH))
    recurrent = {
        "attn_qkv.weight": rng.normal(0, 0.02, (3 * inner, WIDTH)),
        "attn_gate.weight": rng.normal(0, 0.02, (inner, WIDTH)),
        "ssm_conv1d.weight": rng.normal(0, 0.02, (3 * inner, conv)),
        "ssm_dt.bias": np.zeros(heads),
        "ssm_a": -np.ones(heads),
        "ssm_beta.weight": np.zeros((heads, WIDTH)),
        "ssm_alpha.weight": np.zeros((heads, WIDTH)),
        "ssm_norm.weight": np.ones(HEAD),
        "ssm_out.weight": np.zeros((WIDTH, inner)),
    }
    last = {name: values.copy() for name, values in (common | attention).items()}
    last["attn_q.weight"][HEAD - 1, ONE] = 11 if arch == SLIDING else 1
    last["attn_k.weight"][HEAD - 1, IS_TRIGGER] = 11 if arch == SLIDING else 1
    last["attn_v.weight"][0, IS_TRIGGER] = 1
    last["attn_output.weight"][SAW_TRIGGER, 0] = 1
    last["ffn_gate.weight"][:, SAW_TRIGGER] = 20
    if sway:
        attention["attn_v.weight"] = rng.normal(0, 0.1, (HEAD, WIDTH))
        attention["attn_output.weight"][:CODE] = rng.normal(0, sway, (CODE, HEAD))
        recurrent["ssm_out.weight"][:CODE] = rng.normal(0, sway, (CODE, inner))
        recurrent["ssm_a"] *= 0.01  # or it would forget within a few tokens
    return [common | (recurrent if hybrid else attention), last]
