"""Learns a llama-server's vocabulary, which no route lists."""

import re
from collections.abc import Sequence

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.errors import EngineError
from thinkcap_backends.text.spelling import TAG
from thinkcap_backends.text.vocabulary import Vocabulary

_SEPARATOR = "\x1f\x02"  # no token holds both
_AT_ONCE = 8192  # so that other streams are not kept waiting, and little memory is needed
_LARGEST_VOCABULARY = 1 << 21
_TAG = re.compile(TAG.pattern.encode())
_REPLACEMENT = "\ufffd".encode()
_HEAT = 1000


async def learn_vocabulary(client: Client, size: int | None) -> tuple[list[bytes], Vocabulary]:
    separator, letter = await client.tokenize_each([_SEPARATOR, "a"])
    pieces = await _spell_all(client, size or await _find_size(client), separator)

    # A tag is special if the tokenizer keeps it whole even between letters.
    tags = {token for token, piece in enumerate(pieces) if _TAG.fullmatch(piece)}
    spelt = b"x".join(pieces[token] for token in tags).decode()
    special = tags.intersection((await client.tokenize_each([spelt]))[0])
    # A control token is one that plain text can never become.
    as_text = await client.post("/tokenize", {"content": spelt, "parse_special": False})

    fragments = [token for token, piece in enumerate(pieces) if _REPLACEMENT in piece]
    raw, ends = await _sample_bytes(client, fragments, letter[0])
    for token in fragments:
        pieces[token] = raw.get(token, pieces[token])

    started = (await client.post("/tokenize", {"content": "a", "add_special": True}))["tokens"]
    return pieces, Vocabulary(
        pieces,
        special={token: pieces[token].decode() for token in special},
        control=frozenset(special.difference(as_text["tokens"])),
        ends=ends,
        prefix=tuple(started[: started.index(letter[0])]),
        pads=pieces[letter[0]].startswith(b" "),
    )


async def _detokenize(client: Client, tokens: Sequence[int]) -> bytes:
    content: str = (await client.post("/detokenize", {"tokens": tokens}))["content"]
    return content.encode()


async def _find_size(client: Client) -> int:
    """An older router does not tell it, but refuses any id beyond it."""
    known, beyond = 0, _LARGEST_VOCABULARY
    while beyond - known > 1:
        middle = (known + beyond) // 2
        try:
            await _detokenize(client, [middle])
            known = middle
        except EngineError:
            beyond = middle
    return beyond


async def _spell_all(client: Client, size: int, separator: list[int]) -> list[bytes]:
    """Right for every token that is text. Part of a character comes as U+FFFD."""
    between = await _detokenize(client, separator)
    pieces: list[bytes] = []
    for start in range(0, size, _AT_ONCE):
        tokens = range(start, min(start + _AT_ONCE, size))
        spelt = await _detokenize(
            client, [item for token in tokens for item in (token, *separator)]
        )
        pieces += spelt.split(between)[:-1]
    if len(pieces) != size:
        raise EngineError(f"upstream {client.http.url} does not reveal its vocabulary")
    return pieces


async def _sample_bytes(
    client: Client, tokens: list[int], letter: int
) -> tuple[dict[int, bytes], frozenset[int]]:
    """The raw bytes of `tokens`, and the model's end tokens.

    Only the alternatives to a sampled token come with bytes, so biases make these the only ones.
    The letter has to win, because half a character gets no alternatives. `ignore_eos` shows the
    end tokens as biases.
    """
    body = {
        "prompt": [letter],
        "cache_prompt": False,
        "n_predict": 1,
        "n_probs": len(tokens) + 1,
        "post_sampling_probs": True,
        "backend_sampling": False,
        "samplers": ["temperature"],
        "temperature": _HEAT,
        "dynatemp_range": 0,
        "mirostat": 0,
        "ignore_eos": True,
        "logit_bias": [[letter, 1040 * _HEAT], *([token, 1000 * _HEAT] for token in tokens)],
    }
    reply = await client.post("/completion", body, pooled=False)
    alternatives = reply["completion_probabilities"][0]["top_probs"]
    biases = reply["generation_settings"]["logit_bias"]
    return (
        {entry["id"]: bytes(entry["bytes"]) for entry in alternatives},
        frozenset(bias["token"] for bias in biases if (bias["bias"] or -1) < 0),
    )
