"""What becomes of the settings when they are read again while the proxy runs."""

from thinkcap.config.settings import Settings
from thinkcap_backends.errors import SetupError

# The listener, the engines and the log are made once, from these.
_NEED_A_RESTART = (
    *("host", "port", "log_format", "upstream", "upstream_api_key", "model", "mode"),
    *("ctx_size", "threads", "gpu_layers", "cache_ram", "tokenizer", "chat_template"),
    *("shared_context", "slots", "stall_timeout", "load_timeout", "state", "mmproj"),
)


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The settings to go on with, and the changed ones that have to wait for a restart."""
    if old.needs_a_key and not new.needs_a_key:  # A file that is half written looks like this.
        raise SetupError("no key would be left, which opens the proxy to all: that takes a restart")
    waiting = [name for name in _NEED_A_RESTART if getattr(old, name) != getattr(new, name)]
    return new.model_copy(update={name: getattr(old, name) for name in waiting}), waiting
