"""llama-server's switches for what a client may be told beside the reply."""

from typing import Literal

from thinkcap.dialects.wire import Wire


class Watchable(Wire):
    """A body that can ask for the prompt's progress, running timings and the prompt itself."""

    stream: bool = False
    return_progress: bool = False
    timings_per_token: bool = False
    verbose: bool = False

    @property
    def reports(self) -> frozenset[Literal["progress", "timings", "prompt"]]:
        wanted: dict[Literal["progress", "timings", "prompt"], bool] = {
            "progress": self.stream and self.return_progress,
            "timings": self.stream and self.timings_per_token,
            "prompt": self.verbose,
        }
        return frozenset(name for name, asked in wanted.items() if asked)
