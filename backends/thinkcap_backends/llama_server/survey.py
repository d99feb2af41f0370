"""Learns a llama-server's vocabulary, which no route lists."""

import asyncio
import re

import orjson

from thinkcap_backends.errors import EngineError
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.vocabulary import Vocabulary

# The alternatives to one sampled token are the whole vocabulary, with raw bytes. `ignore_eos`
# shows the end tokens as biases, and the biased letter keeps the sample a whole character.
_PROBE = {
    "prompt": "a",
    "n_predict": 1,
    "n_probs": 10_000_000,
    "post_sampling_probs": False,
    "temperature": 0,
    "ignore_eos": True,
    "logit_bias": [["a", 1000]],
    "response_fields": ["generation_settings/logit_bias", "completion_probabilities"],
}
# Read as JSON, these entries would take ten times their size in memory.
_ENTRY = re.compile(rb'"id":(\d+),"token":"(?:[^"\\]|\\.)*+","bytes":(\[[\d,]*\])')
_BIASES = re.compile(rb'logit_bias":(\[[^\]]*\])')
_TAG = re.compile(r"(?=.*[A-Za-z|])(?:[<\[\]]|｜).+(?:[>\]\[]|｜)".encode())


async def learn_vocabulary(client: Client) -> tuple[list[bytes], Vocabulary]:
    pieces, ends = await asyncio.to_thread(_read_probe, await client.read("/completion", _PROBE))
    if not pieces:
        raise EngineError(f"upstream {client.http.url} does not reveal its vocabulary")

    blank = [token for token, piece in enumerate(pieces) if not piece]
    for token, spelling in zip(blank, await _spell(client, blank, pieces), strict=True):
        pieces[token] = spelling.encode()
    control = frozenset(token for token in blank if pieces[token])

    # A tag is special if the tokenizer keeps it whole even between letters.
    tags = {token for token, piece in enumerate(pieces) if _TAG.fullmatch(piece)}
    glued = b"x".join(pieces[token] for token in tags).decode(errors="replace")
    kept, letter = await client.tokenize_each([glued, "a"])
    special = control | tags.intersection(kept)

    started = await client.post("/tokenize", {"content": "a", "add_special": True})
    return pieces, Vocabulary(
        pieces,
        special={token: pieces[token].decode(errors="replace") for token in special},
        control=control,
        ends=ends,
        prefix=tuple(started["tokens"][: started["tokens"].index(letter[0])]),
        pads=pieces[letter[0]].startswith(b" "),
    )


def _read_probe(reply: bytes) -> tuple[list[bytes], frozenset[int]]:
    pieces: list[bytes] = []
    for entry in _ENTRY.finditer(reply):
        token = int(entry[1])
        if token >= len(pieces):
            pieces += [b""] * (token + 1 - len(pieces))
        pieces[token] = bytes(orjson.loads(entry[2]))
    biases = orjson.loads(found[1]) if (found := _BIASES.search(reply)) else []
    return pieces, frozenset(bias["token"] for bias in biases if (bias["bias"] or -1) < 0)


async def _spell(client: Client, tokens: list[int], pieces: list[bytes]) -> list[str]:
    """Control tokens have no bytes in the probe, but `/detokenize` spells them."""
    separator = next(piece for piece in (b"\0", b"\1", b"\t", b"\n") if piece in pieces)
    between = pieces.index(separator)
    mixed = [item for token in tokens for item in (token, between)]
    content: str = (await client.post("/detokenize", {"tokens": mixed}))["content"]
    return content.split(separator.decode())[:-1]
