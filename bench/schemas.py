"""Counts what llama.cpp lets through under our grammars, for a file of schemas and values.

Each line of the file, which may be gzipped, is {"source", "schema", "tests": [{"valid", "data"}]}.
A source that begins with "suite/" is from the JSON Schema Test Suite, and any other is real.
"""

import argparse
import gzip
import json
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.support import puppet
from tests.support.judge import Judge
from thinkcap_backends.grammar.gbnf.compiler import compile_gbnf
from thinkcap_backends.grammar.kinds import Schema
from thinkcap_backends.grammar.limits import Unsupported


def findings(judge, record):
    """Each count that the record adds to, with the value that it is about."""
    yield "schemas", None
    try:
        compiled = compile_gbnf(Schema(record["schema"]))
    except Unsupported as refusal:
        yield "schemas refused", str(refusal)
        compiled = None
    if compiled and not judge.compiles(compiled.grammar):
        yield "grammars that llama.cpp refuses", compiled.grammar[:200]
        compiled = None
    for test in record["tests"]:
        text = json.dumps(test["data"], ensure_ascii=False)
        yield "valid values" if test["valid"] else "invalid values", None
        allowed = compiled and judge.accepts(compiled.grammar, text)
        if test["valid"] and not allowed:
            yield ("valid forbidden", text) if compiled else ("valid of refused schemas", None)
        elif allowed and not test["valid"]:
            yield "invalid allowed", text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--list", action="store_true", help="print each miss too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        puppet.write(path := Path(folder) / "judge.gguf", chains=[])
        judge = Judge(path)
    counts, began = defaultdict(Counter), time.monotonic()
    with (gzip.open if options.file.suffix == ".gz" else open)(options.file, "rt") as lines:
        for number, record in enumerate(map(json.loads, lines), 1):
            for name, detail in findings(judge, record):
                counts[name]["suite" if record["source"].startswith("suite/") else "real"] += 1
                if detail and options.list:
                    print(f"{number} {record['source']}: {name}: {detail}")
    print(f"{'':32}{'real':>7}{'suite':>7}")
    for name, count in sorted(counts.items()):
        print(f"{name:32}{count['real']:7}{count['suite']:7}")
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
