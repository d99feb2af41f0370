"""What each agent has to be told, in the form in which it reads that."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

KEY = "THINKCAP_CLIENT_KEY"
"""Not `THINKCAP_API_KEY`, from which a proxy in the same shell would take a key to accept."""
_MOST_OUTPUT = 32_000
# With a catalogue entry, Codex uses none of its own instructions.
_INSTRUCTIONS = (
    "You are a coding agent in the user's terminal. Read the relevant code before you change it. "
    "Run commands with the shell tool, and edit files with apply_patch. Keep each change small, "
    "check it, and end with a short account of what you did.\n\n"
    "A patch begins with the line `*** Begin Patch` and ends with `*** End Patch`. Between them, "
    "each file has a line `*** Add File: PATH`, `*** Update File: PATH` or "
    "`*** Delete File: PATH`. In an update, `@@` begins a change. A line that stays begins with a "
    "space, one to remove with `-`, and a new one with `+`. Paths are relative."
)


@dataclass(frozen=True)
class Served:
    """One model of a running thinkcap."""

    url: str
    model: str
    context: int
    sees: bool
    needs_a_key: bool
    """The settings then name the variable that holds it, so that no key is ever printed."""

    @property
    def output(self) -> int:
        """Agents keep this much of the context free."""
        return min(self.context // 4, _MOST_OUTPUT)

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if self.sees else ["text"]


Files = dict[str, str]
"""Each text, under the name of the place where it belongs."""


def claude(served: Served) -> Files:
    sizes = (f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU"))
    variables = {
        "ANTHROPIC_BASE_URL": served.url,
        **dict.fromkeys(("ANTHROPIC_MODEL", *sizes), served.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": served.context,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": served.output,
        "CLAUDE_CODE_EFFORT_LEVEL": "medium",  # Its own default would be four times --budget.
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    }
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    token = f'"${{{KEY}:?}}"' if served.needs_a_key else "none"
    return {
        "the shell that runs claude": "\n".join([*lines, f"export ANTHROPIC_AUTH_TOKEN={token}"])
    }


def codex(served: Served) -> Files:
    provider = {"name": "thinkcap", "base_url": f"{served.url}/v1", "wire_api": "responses"}
    if served.needs_a_key:
        provider["env_key"] = KEY
    config = [
        f"model = {_toml(served.model)}",
        'model_provider = "thinkcap"',
        'model_catalog_json = "thinkcap-models.json"',
        "show_raw_agent_reasoning = true",
        'web_search = "disabled"',
        # With no table header, the user's own lines below these keep their meaning.
        *(f"model_providers.thinkcap.{name} = {_toml(its)}" for name, its in provider.items()),
    ]
    efforts = {
        "low": "A quarter of medium",
        "medium": "The usual budget",
        "high": "Four times that",
    }
    entry = {
        **dict.fromkeys(("slug", "display_name"), served.model),
        "context_window": served.context,
        "input_modalities": served.inputs,
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "default_reasoning_level": "medium",
        "supported_reasoning_levels": [
            {"effort": effort, "description": description}
            for effort, description in efforts.items()
        ],
        "truncation_policy": {"mode": "tokens", "limit": min(served.context // 8, 10_000)},
        "visibility": "list",
        "supported_in_api": True,
        "priority": 0,
        "support_verbosity": False,
        "experimental_supported_tools": [],
        "base_instructions": _INSTRUCTIONS,
    }
    return {
        "the top of ~/.codex/config.toml": "\n".join(config),
        "a second file, ~/.codex/thinkcap-models.json": json.dumps({"models": [entry]}, indent=2),
    }


def opencode(served: Served) -> Files:
    model = {
        **dict.fromkeys(("reasoning", "tool_call"), True),
        "modalities": {"input": served.inputs, "output": ["text"]},
        "limit": {"context": served.context, "output": served.output},
    }
    key = {"apiKey": f"{{env:{KEY}}}"} if served.needs_a_key else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{served.url}/v1", **key},
        "models": {served.model: model},
    }
    config = {"model": f"thinkcap/{served.model}", "provider": {"thinkcap": provider}}
    return {"opencode.json": json.dumps(config, indent=2)}


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


AGENTS: dict[str, Callable[[Served], Files]] = {
    agent.__name__: agent for agent in (claude, codex, opencode)
}
