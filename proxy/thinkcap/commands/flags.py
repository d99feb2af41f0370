"""Which flags each command shows, and what a flag that does not exist was meant to be."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from thinkcap.config.settings import Settings
from thinkcap.core.values import suggest

_FOR_SERVING = {
    *("host", "port", "api_key", "allow_origin", "allow_host", "allow_route", "log_format"),
    *("max_queue", "max_wait", "keep_seconds", "keep_mb", "shutdown_grace", "state", "audit"),
}
_SET_BY_EACH_TRIAL = {"budget", "auto_limit", "confidence", "grace", "loop", "no_loop"}
HIDDEN = {
    "serve": set(),
    "check": {*_FOR_SERVING, *_SET_BY_EACH_TRIAL, "after_tool_budget"},
    "tune": {*_FOR_SERVING, *_SET_BY_EACH_TRIAL},
    "connect": Settings.model_fields.keys() - {"port", "api_key"},
    "report": Settings.model_fields.keys() - {"state"},
}
"""Settings that do nothing in a command. It still takes them, so one set of flags fits all."""

_LLAMA_SERVER_NAMES = {
    "--model": ("-m", "-hf", "-hfr", "--hf-repo"),
    "--mmproj": ("-mm", "--no-mmproj"),
    "--ctx-size": ("-c",),
    "--threads": ("-t",),
    "--gpu-layers": ("-ngl", "--n-gpu-layers"),
    "--cache-ram": ("-cram",),
    "--slots": ("-np", "--parallel"),
    "--shared-context": ("-kvu", "--kv-unified"),
    "--chat-template": ("--chat-template-file",),
    "--budget": ("--reasoning-budget",),
    "--wrap-up": ("--reasoning-budget-message",),
}
_OURS = {theirs: ours for ours, names in _LLAMA_SERVER_NAMES.items() for theirs in names}
_FLAG = re.compile(r"(--?[a-zA-Z][\w-]*)(=.*)?", re.DOTALL)


class CommandParser(argparse.ArgumentParser):
    """Names the first flag that does not exist, and leaves out the page of usage."""

    def check_flags(self, words: Sequence[str]) -> None:
        """This comes before parsing, which would take `-hf` for `-h`."""
        known = self._option_string_actions
        for word in words[: words.index("--")] if "--" in words else words:
            # To argparse, a word with a space in it is a value.
            match = _FLAG.fullmatch(word) if " " not in word else None
            if match and (flag := match[1]) not in known:
                meant = _OURS.get(flag) or "--" + flag.lstrip("-").lower().replace("_", "-")
                self.error(f"there is no flag {flag}{suggest(meant, known, cutoff=0.75)}")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee {self.prog} --help.\n")
