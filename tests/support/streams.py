"""Opens and reads resumable streams."""

import json
import urllib.request
from contextlib import contextmanager

from tests.support.engines import DIRECT
from tests.support.rig import QUESTION

ID = {"X-Conversation-Id": "chat-1::some/model"}
ROUTE = "/v1/stream?conv_id=chat-1::some/model"


@contextmanager
def opened(url, headers=ID, **fields):
    body = json.dumps({"messages": QUESTION, "stream": True, **fields}).encode()
    request = urllib.request.Request(url + "/v1/chat/completions", body, headers)
    with DIRECT.open(request) as response:
        yield response


def said(stream):
    lines = (line for line in stream.splitlines() if line.startswith("data: {"))
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines]
    return tuple(
        "".join(d.get(part) or "" for d in deltas) for part in ("reasoning_content", "content")
    )
