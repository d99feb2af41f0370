"""The files in deploy/, and what systemd hears from us."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support import engines
from tests.support.needs import need
from tests.support.paths import ROOT
from tests.support.rig import settings_from
from thinkcap.config.settings import Settings

DEPLOY = ROOT / "deploy"
NOWHERE = "http://127.0.0.1:{}"


def analyze(*arguments):
    tool = need(shutil.which("systemd-analyze"), "systemd")
    return subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("unit", "drop_in"),
    [
        ("thinkcap.service", None),
        ("thinkcap.service", "embedded-gpu.conf"),
        ("llama-server.service", None),
    ],
)
def test_the_units_are_valid_and_locked_down(tmp_path, unit, drop_in):
    shutil.copy(DEPLOY / "systemd" / unit, tmp_path)
    if drop_in:
        (tmp_path / f"{unit}.d").mkdir()
        shutil.copy(DEPLOY / "systemd" / drop_in, tmp_path / f"{unit}.d")
    verdict = analyze("verify", tmp_path / unit)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    rating = analyze("security", "--offline=true", tmp_path / unit).stdout
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", rating)[1]) < 2.0


@pytest.mark.parametrize("name", ["llama-server.service", "embedded-gpu.conf"])
def test_a_hardened_engine_starts_after_a_unit_that_may_load_the_driver(name):
    loader = DEPLOY / "systemd/thinkcap-nvidia.service"
    for relation in ("Wants", "After"):
        assert re.search(rf"(?m)^{relation}=.*{loader.name}", loader.with_name(name).read_text())
    assert re.search(r"(?m)^ExecStart=-modprobe .*nvidia_uvm", loader.read_text())
    verdict = analyze("verify", loader)
    assert (verdict.returncode, verdict.stderr) == (0, "")


def test_the_cuda_image_finds_a_mounted_driver():
    runtime = (DEPLOY / "Dockerfile.cuda").read_text().rpartition("FROM ")[2]
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64:" in runtime


def test_systemd_hears_of_readiness_life_and_stopping(tmp_path):
    (tmp_path / "api-key").write_text("secret\n")
    address = str(tmp_path / "n")
    environment = {
        "NOTIFY_SOCKET": address,
        "WATCHDOG_USEC": "60000",
        "CREDENTIALS_DIRECTORY": str(tmp_path),
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(30)
        upstream = NOWHERE.format(engines.free_port())
        with engines.thinkcap("--upstream", upstream, ready="/health", env=environment) as proxy:
            assert [systemd.recv(99) for _ in range(3)] == [
                b"READY=1",
                b"WATCHDOG=1",
                b"WATCHDOG=1",
            ]
            assert engines.fetch(proxy.url + "/metrics").status == 401
            assert (
                engines.fetch(proxy.url + "/metrics", headers={"x-api-key": "secret"}).status == 200
            )
            systemd.setblocking(False)
            with pytest.raises(BlockingIOError):  # its queue is short, so empty it
                while True:
                    systemd.recv(99)
            systemd.settimeout(30)
            proxy.process.terminate()
            assert b"STOPPING=1" in iter(lambda: systemd.recv(99), None)
            assert proxy.process.wait(10) == 0
            assert "secret" not in proxy.log


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.cuda"])
def test_the_images_health_check(name):
    _, *arguments = json.loads(re.search(r'CMD (\["/opt.*\])', (DEPLOY / name).read_text())[1])

    def check(port):
        command, environment = [sys.executable, *arguments], {"THINKCAP_PORT": str(port)}
        return subprocess.run(command, env=environment, capture_output=True, check=False).returncode

    with engines.thinkcap(
        "--upstream", NOWHERE.format(engines.free_port()), ready="/health"
    ) as proxy:
        assert check(proxy.port) == 0
    assert check(proxy.port) == 1


def test_the_files_use_only_settings_that_exist():
    assert settings_from("--config", DEPLOY / "thinkcap.toml").budget == 2048
    texts = "".join(path.read_text() for path in DEPLOY.rglob("*") if path.is_file())
    used = {name.lower() for name in re.findall(r"THINKCAP_(\w+)", texts)}
    assert {"upstream", "host"} <= used <= Settings.model_fields.keys()


def test_a_tokenizer_from_the_hub_has_a_folder_that_can_be_written():
    image = (DEPLOY / "Dockerfile").read_text()
    assert re.search(r"ENV HF_HOME=(/\w+)/", image)[1] == re.search(r"VOLUME (\S+)", image)[1]
    unit = (DEPLOY / "systemd/thinkcap.service").read_text()
    assert f"XDG_CACHE_HOME=%C/{re.search(r'CacheDirectory=(.+)', unit)[1]}" in unit
