"""Finds a served model's own files, and makes sure that they are the ones that the server uses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from thinkcap_backends.errors import Failure, SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate
from thinkcap_backends.text.tokenizer_files import TokenizerFiles
from thinkcap_backends.text.vocabulary import Vocabulary, fingerprint

_SAMPLE = 'It\'s 12345.67 °C in Zürich,\n\n\t東京 and  Москва: 😀 {"a_b": [x**2]}'
_TOKENS_COMPARED = 300
_HELLO = Chat([{"role": "user", "content": "Hello"}], variables={"enable_thinking": True})
_SENSES = {"vision": "vision_config", "video": "vision_config", "audio": "audio_config"}
_ANY_ATTENTION = ("full_attention", "attention", "sliding_attention", "chunked_attention")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")

Ask = Callable[[str, Json], Awaitable[Json]]
"""Posts to one of the server's routes."""


@dataclass(frozen=True)
class ModelFacts:
    """What a model's files say of it."""

    files: TokenizerFiles
    vocabulary: Vocabulary
    template: ChatTemplate
    source: str
    """The text of the template."""
    fingerprint: str
    variables: Json = field(default_factory=dict)
    """The server's own defaults for the template."""

    @classmethod
    def load(cls, given: TokenizerFiles, named: str) -> Self:
        """`named` is where the server says that it has the model from. It may take seconds."""
        files = given if given.location else _find(named, given.template_file)
        if files.template is None:
            raise SetupError(f"{files.location} has no chat template: pass --chat-template")
        pieces, vocabulary = files.vocabulary()
        template = ChatTemplate(files.template, files.bos, files.eos)
        # These servers add no start token to a chat, so there is one only if the template has it.
        if files.bos and template.render(_HELLO).startswith(files.bos):
            vocabulary = replace(vocabulary, prefix=tuple(files.encode(files.bos)))
        shapes = [files.text_config.get(key) for key in ("hidden_size", "num_hidden_layers")]
        digest = fingerprint(pieces, files.template, shapes)
        return cls(files, vocabulary, template, files.template, digest)

    @property
    def senses(self) -> frozenset[str]:
        return frozenset(sense for sense, key in _SENSES.items() if key in self.files.config)

    @property
    def is_recurrent(self) -> bool:
        config = self.files.text_config
        odd_layers = any(kind not in _ANY_ATTENTION for kind in config.get("layer_types") or ())
        return odd_layers or any(key.startswith(("mamba_", "linear_")) for key in config)

    @property
    def has_a_window(self) -> bool:
        config = self.files.text_config
        return bool(config.get("sliding_window") and config.get("use_sliding_window", True))

    def render(self, chat: Chat) -> str:
        messages = list(map(_text_only, chat.messages))
        text = self.template.render(
            Chat(messages, chat.tools, {**self.variables, **chat.variables})
        )
        return text.removeprefix(self.vocabulary.text(self.vocabulary.prefix))

    async def verify(self, url: str, ask: Ask) -> None:
        if not (await self._tokenizes_alike(ask) and await self._spells_alike(ask)):
            raise SetupError(
                f"{url} does not use the tokenizer in {self.files.location}: "
                "pass the served model's own with --tokenizer"
            )

    async def _tokenizes_alike(self, ask: Ask) -> bool:
        async def theirs(text: str) -> list[int]:
            reply = await ask("/tokenize", {"prompt": text, "add_special_tokens": False})
            return list(reply["tokens"])

        text = "x".join([_SAMPLE, *list(self.vocabulary.special_ids)[:_TOKENS_COMPARED]])
        if self.vocabulary.control.isdisjoint(ids := await theirs(text)):
            # Mistral's own tokenizer never reads a control token out of text.
            text, ids = _SAMPLE, await theirs(_SAMPLE)
        return ids == self.files.encode(text)

    async def _spells_alike(self, ask: Ask) -> bool:
        """Two vocabularies can agree on every common word, and still differ further on."""
        size, pieces = self.files.tokenizer.get_vocab_size(), self.vocabulary.pieces
        spread = range(size - 1, 0, -max(size // _TOKENS_COMPARED, 1))
        tokens = [token for token in spread if pieces[token].strip().isalnum()]
        try:
            reply = await ask("/detokenize", {"tokens": tokens})
        except Failure as failure:
            return failure.status == 404  # Some routers do not have this route.
        spelt: str = reply.get("prompt") or reply.get("text") or ""
        return "".join(spelt.split()) == "".join(self.vocabulary.text(tokens).split())


def _find(named: str, template_file: Path | None) -> TokenizerFiles:
    # A bare name is a folder on the server's machine, which the hub need not be asked about.
    reason: object = "there is no such folder here"
    if Path(named).exists() or ("/" in named and not named.startswith(("/", "."))):
        try:
            return TokenizerFiles(named, template_file)
        except SetupError as error:
            reason = str(error.__cause__ or error).partition("\n")[0]
    raise SetupError(
        f"cannot read the tokenizer of {named} ({reason}): "
        "pass --tokenizer with a copy of the model's folder, or with its name on the hub"
    )


def _text_only(message: Json) -> Json:
    """A chat that goes to the server's own route is rendered here only to be counted."""
    if not isinstance(parts := message.get("content"), list):
        return message
    return message | {"content": "\n".join(part.get("text", "") for part in parts)}


def sampling_in(settings: Json) -> Json:
    return {name: settings[name] for name in _SAMPLING if settings.get(name) is not None}
