"""What we learn of a real vocabulary over HTTP is what llama.cpp itself knows of it."""

import pytest

from tests.support import engines, puppet
from tests.support.needs import BUILDS, need
from tests.support.rig import QUESTION, Proxy


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "spm.gguf"
    source = need(engines.SOURCE, "llama.cpp's source") / "models/ggml-vocab-llama-spm.gguf"
    puppet.write_with_tokenizer_of(source, path)
    return path


@pytest.mark.parametrize("build", BUILDS)
def test_the_survey_and_the_prompt_agree_with_the_engine(sentencepiece, enter, build):
    binary = need(engines.server_binary(build), f"llama-server ({build})")
    server = enter(engines.LlamaServer(binary, sentencepiece))
    proxies = [enter(Proxy("--upstream", server.url)), enter(Proxy("--model", sentencepiece))]
    body = {
        "messages": QUESTION,
        "max_tokens": 1,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    direct = engines.fetch(server.url + "/v1/chat/completions", body).json["usage"]["prompt_tokens"]
    assert [proxy.chat(**body).json["usage"]["prompt_tokens"] for proxy in proxies] == [direct] * 2
    learned, known = (vars(proxy.pool.members[0].engine.card.vocabulary) for proxy in proxies)
    for name in ("pieces", "special", "control", "ends", "prefix", "pads"):
        assert learned[name] == known[name], name
