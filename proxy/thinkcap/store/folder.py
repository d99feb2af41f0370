"""Where the state folder is."""

import os
from pathlib import Path


def state_folder(given: str | None) -> Path | None:
    """`given` is `--state`. None means that nothing goes to disk."""
    if given:
        return None if given.strip().lower() == "none" else Path(given).expanduser()
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.partition(":")[0])
    home = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(home, "thinkcap")
