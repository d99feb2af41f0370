"""Runs llama.cpp's tests of chat, Messages and Responses on a puppet, alone and behind thinkcap.

It lists the tests that pass alone and fail through the proxy, and exits 1 if there are too many.
The tests need `requests`. This file is also the pytest plugin that starts their servers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from xml.etree import ElementTree

import pytest

from tests.support import engines, puppet
from tests.support.scripts import words

FILES = ["test_chat_completion.py", "test_compat_anthropic.py", "test_compat_oai_responses.py"]
DOWNLOADS = "unit/test_compat_anthropic.py::test_anthropic_vision_base64_with_multimodal_model"
MOST_DIFFERENCES = 6


def pytest_configure():
    sys.modules["wget"] = ModuleType("wget")  # The tests import it only to download models.


@pytest.fixture(autouse=True)
def on_a_puppet(monkeypatch):
    import utils

    start = utils.ServerProcess.start

    def start_on_the_puppet(server, *_, **__):
        server.model_hf_repo = server.model_hf_file = server.mmproj_url = None
        server.model_file, server.offline, server.n_threads = os.environ["PUPPET"], True, 1
        server.server_path, server.server_port = (
            engines.server_binary("current"),
            engines.free_port(),
        )
        stack.callback(server.stop)
        start(server, 60)
        if os.environ["ARM"] == "thinkcap":
            proxy = stack.enter_context(engines.thinkcap("--upstream", server.make_url("")))
            server.server_port = proxy.port

    monkeypatch.setattr(utils.ServerProcess, "start", start_on_the_puppet)
    with ExitStack() as stack:
        yield


def passing(arm, folder, selection):
    """The ids of the tests that pass."""
    home, report = engines.SOURCE / "tools/server/tests", folder / f"{arm}.xml"
    paths = [Path(__file__).parent.parent, home, os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "ARM": arm,
        "PUPPET": str(folder / "puppet.gguf"),
        "LLAMA_CACHE": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    # Their conftest.py downloads models, so it is not loaded.
    options = [
        "--noconftest",
        "-p",
        "bench.llama_tests",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow",
    ]
    output = ["-q", "--tb=line", "--show-capture=no", f"--junitxml={report}"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        *options,
        *output,
        "--deselect",
        DOWNLOADS,
        *selection,
    ]
    subprocess.run(command, cwd=home, env=environment, check=False)
    cases = ElementTree.parse(report).iter("testcase")
    return {
        f"unit/{case.get('classname').rpartition('.')[2]}.py::{case.get('name')}"
        for case in cases
        if not len(case)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the tests that match, as for pytest")
    parser.add_argument("--arch", default=puppet.ATTENTION, help="the puppet's architecture")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The tests were written for a model that tells stories until it is stopped.
        story = [" Suddenly", *words(300), puppet.EOS]
        puppet.write(folder / "puppet.gguf", [], answer=story, arch=arguments.arch)
        alone = passing("alone", folder, [*(f"unit/{file}" for file in FILES), "-k", arguments.k])
        behind = passing("thinkcap", folder, sorted(alone))
    print(f"\nllama-server passes {len(alone)}, and thinkcap {len(behind)} of those. Not passed:")
    print(*sorted(alone - behind), sep="\n")
    return len(alone - behind) > MOST_DIFFERENCES


if __name__ == "__main__":
    sys.exit(main())
