"""Which file `--model REPO` means, against a hub that runs in the test."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from thinkcap_backends.engines.embedded.files import DEFAULT_REPO, choose_files, choose_projector

SHARDS = ["m-Q5_K-00001-of-00002.gguf", "m-Q5_K-00002-of-00002.gguf"]
# The hub's client reads its settings when it is imported, so each attempt has its own process.
FIND = """
import os, subprocess, sys
from thinkcap_backends.engines.embedded.files import find_model, find_projector
subprocess.run = lambda *_, **__: sys.exit(print("converts"))
try:
    print(find_model(sys.argv[1] or None).name)
    if "MMPROJ" in os.environ:
        print(getattr(find_projector(os.environ["MMPROJ"], sys.argv[1]), "name", None))
except Exception as error:
    print(type(error).__name__, error)
"""


class Hub(BaseHTTPRequestHandler):
    """Lists and serves `server.files` for any repository, or fails as it is told to."""

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.asked.append(path)
        listing = "/tree/" in path
        entries = [{"type": "file", "path": name, "size": 4, "oid": "0"} for name in hub.files]
        status, code = hub.listing if listing else hub.download
        body = json.dumps(entries).encode() if listing else b"GGUF"
        body = body if status == 200 else b"{}"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", hashlib.sha256(path.encode()).hexdigest())
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    def find(name="", **variables):
        environment = {k: v for k, v in os.environ.items() if k in ("PATH", "PYTHONPATH")}
        environment |= {"HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1", **variables}
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        command = [sys.executable, "-c", FIND, name]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True
        ).stdout.strip()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked, server.find = [], [], find
        server.listing = server.download = (200, None)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["dflash", "dspark", "eagle3", "mtp", "mmproj", "imatrix"])
@pytest.mark.parametrize("quant", [None, "Q4_K_M"])
def test_a_draft_is_never_the_model(kind, quant):
    assert choose_files([f"{kind}-x-Q4_K_M.gguf", "x-Q4_K_M.gguf"], quant) == ["x-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("names", "quant", "chosen"),
    [
        (["m-BF16.gguf", "m-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"], None, ["m-Q8_0.gguf"]),
        (["m-Q6_K.gguf", "eagle3-m.gguf", *SHARDS], None, SHARDS),
        (["a_Q4_0.gguf", "m-Q4_0.gguf"], "Q4_0", ["m-Q4_0.gguf"]),
        (["with-mtp-layers/m-Q4_0.gguf"], None, ["with-mtp-layers/m-Q4_0.gguf"]),
        (["mmproj-F16.gguf"], None, []),
    ],
)
def test_the_choice_is_llama_servers(names, quant, chosen):
    assert choose_files(names, quant) == chosen


@pytest.mark.parametrize("files", [["m-Q8_0.gguf"], SHARDS])
def test_a_downloaded_model_starts_offline(hub, files):
    hub.files = files
    assert hub.find("org/m") == files[0]
    assert hub.find("org/m", HF_HUB_OFFLINE="1") == files[0]


def test_a_named_quantization_needs_no_hub_the_second_time(hub):
    hub.files = [*SHARDS, "m-Q8_0.gguf"]
    assert hub.find("org/m-Q8_0-GGUF:Q5_K") == SHARDS[0]
    hub.asked.clear()
    assert (hub.find("org/m-Q8_0-GGUF:Q5_K"), hub.asked) == (SHARDS[0], [])
    assert hub.find("org/m-Q8_0-GGUF:Q8_0") == "m-Q8_0.gguf"


def test_a_download_that_lacks_a_shard_is_finished(hub, tmp_path):
    hub.files = SHARDS
    hub.find("org/m")
    next(tmp_path.rglob(SHARDS[1])).unlink()
    assert "cannot be downloaded" in hub.find("org/m:Q5_K", HF_HUB_OFFLINE="1")
    assert hub.find("org/m:Q5_K") == SHARDS[0]
    assert list(tmp_path.rglob(SHARDS[1]))


@pytest.mark.parametrize("refusal", [(401, "GatedRepo"), (403, "GatedRepo"), (403, None)])
def test_a_gated_repository_names_the_token(hub, refusal):
    hub.files, hub.download = ["m-Q4_K_M.gguf"], refusal
    [line] = hub.find("org/m").splitlines()
    assert "HF_TOKEN" in line


@pytest.mark.parametrize(("status", "converts"), [(403, True), (404, True), (507, False)])
def test_the_default_model_is_converted_only_if_it_is_refused(hub, status, converts):
    hub.listing = (status, None)
    assert (hub.find() == "converts") == converts


def test_the_default_model_is_an_error_while_the_hub_is_away(hub):
    assert hub.find(HF_HUB_OFFLINE="1").startswith(f"SetupError {DEFAULT_REPO}")


def test_the_most_exact_small_projector_is_chosen():
    names = ["m-F16.gguf", "mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj-m-f16.gguf"]
    assert [choose_projector(names[:n]) for n in (1, 3, 4)] == [None, names[1], names[3]]


def test_a_repositorys_own_projector_is_taken_unless_none_is_wanted(hub):
    hub.files = ["m-Q4_K_M.gguf", "mmproj-F16.gguf"]
    assert hub.find("a/b", MMPROJ="None").split() == ["m-Q4_K_M.gguf", "None"]
    assert not any("mmproj" in path for path in hub.asked)
    assert hub.find("a/b", MMPROJ="").split() == hub.files
    assert hub.find("a/b", MMPROJ="", HF_HUB_OFFLINE="1").split() == hub.files
