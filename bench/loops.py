"""Counts loop alarms on real thoughts: python -m bench.loops THOUGHTS.jsonl.gz [TOKENIZER]

Each line has `thought` and `finished`. An alarm on a thought that finished is a false one.
"""

import gzip
import json
import sys
from collections import Counter

from thinkcap.policies.counting import Counting
from thinkcap.policies.loop import Loop
from thinkcap_backends.text.tokenizer_files import TokenizerFiles
from thinkcap_backends.text.vocabulary import Vocabulary


def main(path, tokenizer="HuggingFaceTB/SmolLM3-3B"):
    encoder = TokenizerFiles(tokenizer, None).tokenizer
    pieces, counts = {}, Counter()
    vocabulary = Vocabulary(pieces, {}, frozenset(), frozenset())
    with gzip.open(path) as lines:
        for row in map(json.loads, lines):
            encoded = encoder.encode(row["thought"], add_special_tokens=False)
            ids = list(getattr(encoded, "ids", encoded))
            pieces.update({token: encoder.decode([token]).encode() for token in {*ids} - {*pieces}})
            policies = (Loop(), Counting(vocabulary))
            fired = (type(p).__name__ for token in ids for p in policies if p.fires(token, 0))
            counts["finished" if row["finished"] else "ran out", next(fired, "no alarm")] += 1
    for (kind, alarm), count in sorted(counts.items()):
        print(f"{kind}, {alarm}: {count}")


if __name__ == "__main__":
    main(*sys.argv[1:])
