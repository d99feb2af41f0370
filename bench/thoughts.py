"""Two counts over the real thoughts that `thinkcap tune` has stored: MODEL.gguf results.jsonl"""

import json
import sys
from pathlib import Path

from llama_cpp import Llama

from thinkcap.policies.loop import Loop


def main(model_path, results_path):
    model = Llama(model_path, vocab_only=True, verbose=False)
    records = map(json.loads, Path(results_path).read_text().splitlines())
    thoughts = {r["question"]: r["ids"] for r in records if r["kind"] == "thought"}.values()
    different = alarms = 0
    for ids in thoughts:
        text = model.detokenize(ids, special=True)
        different += model.tokenize(text, add_bos=False, special=True) != ids
        loop = Loop()
        alarms += any(loop.fires(token, 0) for token in ids)
    print(f"{len(thoughts)} thoughts, {sum(map(len, thoughts))} tokens")
    print(f"{different} tokenize differently from their text, and {alarms} were taken for a loop")


if __name__ == "__main__":
    main(*sys.argv[1:])
