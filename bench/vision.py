"""A real vision model's greedy replies through thinkcap, beside those of llama-server alone.

    python -m bench.vision GGUF PROJECTOR

llama.cpp's `convert_hf_to_gguf.py` makes both files, the second with `--mmproj`.
"""

import io
import sys

from PIL import Image, ImageDraw

from bench import arms
from tests.support import engines
from tests.support.projector import part_of


def drawn(shape, colour, size):
    image = Image.new("RGB", size, "white")
    getattr(ImageDraw.Draw(image), shape)((40, 40, 200, 200), fill=colour)
    image.save(file := io.BytesIO(), "PNG")
    return part_of(file.getvalue())


CIRCLE, SQUARE = drawn("ellipse", "red", (256, 256)), drawn("rectangle", "blue", (480, 240))
CHATS = [
    [(CIRCLE, "What shape is this, and what colour?"), (None, "And the background?")],
    [(SQUARE, "Describe this picture."), (CIRCLE, "How does this one differ?")],
]


def replies(server):
    for chat in CHATS:
        messages = []
        for image, question in chat:
            content = [*filter(None, [image]), {"type": "text", "text": question}]
            messages.append({"role": "user", "content": content})
            body = {"messages": messages, "temperature": 0, "max_tokens": 40}
            reply = engines.fetch(server.url + "/v1/chat/completions", body).json
            answer = reply["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": answer})
            yield answer, reply["usage"]["prompt_tokens"], reply["timings"]["prompt_n"]


def main(model, projector):
    flags = "--mmproj", projector, "--threads", 2
    with arms.llama_server(model, *flags) as server:
        results = {"alone": list(replies(server))}
    with (
        arms.llama_server(model, *flags) as server,
        engines.thinkcap("--upstream", server.url) as proxy,
    ):
        results["in front"] = list(replies(proxy))
    with engines.thinkcap("--model", model, *flags) as embedded:
        results["embedded"] = list(replies(embedded))
    for arm, own in results.items():
        for answer, prompt, read in own:
            print(f"{arm:<9} prompt {prompt:>4}, read {read:>4}: {answer!r}")
    alone = [answer for answer, *_ in results.pop("alone")]
    for arm, own in results.items():
        same = sum(ours == theirs for (ours, *_), theirs in zip(own, alone, strict=True))
        print(f"{arm}: {same} of {len(alone)} replies are those of llama-server alone")


if __name__ == "__main__":
    main(*sys.argv[1:])
