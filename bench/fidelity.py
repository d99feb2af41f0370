"""Plays awkward text in every format, through thinkcap and on llama-server alone.

It fails if a text does not come out byte for byte through thinkcap (whole, streamed, after a cut)
though it does alone. One that neither gets right counts as ambiguous in that syntax.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import engines, fidelity
from tests.support.rig import Proxy
from thinkcap.observe import logs

COLUMNS = ("texts", "right alone", "right through", "ambiguous", "spoilt")


def compare(play, build, verbose):
    counts = Counter()
    with (
        engines.LlamaServer(engines.server_binary(build), play.path) as server,
        Proxy("--upstream", server.url) as proxy,
    ):
        for number, text in enumerate(play.texts):
            alone = play.comes_out_right(server.url, number)
            wrong = {
                arm: play.last
                for arm, fields in fidelity.ARMS.items()
                if not play.comes_out_right(proxy.url, number, **fields)
            }
            # Where llama-server cannot parse a format at all, the plain text still has to pass.
            spoilt = bool(wrong) and (alone or text == fidelity.PLAIN)
            found = (True, alone, not wrong, bool(wrong) and not spoilt, spoilt)
            counts.update(name for name, holds in zip(COLUMNS, found, strict=True) if holds)
            if spoilt or (wrong and verbose):
                arm, got = wrong.popitem()
                print(f"  {'SPOILT' if spoilt else 'ambiguous'}: {text!r:.700}")
                print(f"    {arm}, special={play.form.special}: {got!r:.700}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=fidelity.TEMPLATES, metavar="TEMPLATE")
    parser.add_argument("--count", type=int, default=16, help="texts of each kind, for each format")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build", choices=["current", "b9222"], default="current")
    parser.add_argument("--verbose", action="store_true", help="show the ambiguous texts too")
    options = parser.parse_args()
    logs.configure("console", logging.ERROR)
    files, total = fidelity.corpus(), Counter()
    print(f"{'':46}" + "".join(f"{name:>15}" for name in COLUMNS))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            template = (engines.SOURCE / f"models/templates/{name}.jinja").read_text("utf-8")
            counts = Counter()
            for number, form in enumerate(fidelity.formats(template)):
                texts = fidelity.texts_for(form, files, options.count, f"{options.seed} {number}")
                play = fidelity.Play(form, texts, Path(folder) / "puppet.gguf", options.seed)
                counts += compare(play, options.build, options.verbose)
            print(f"{name:46}" + "".join(f"{counts[column]:15}" for column in COLUMNS), flush=True)
            total += counts
    print(f"{'all':46}" + "".join(f"{total[column]:15}" for column in COLUMNS))
    return 1 if total["spoilt"] else 0


if __name__ == "__main__":
    sys.exit(main())
