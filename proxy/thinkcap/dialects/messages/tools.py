"""The tools of a Messages request, which its history may reveal, add to and withdraw."""

from contextlib import suppress
from typing import Any

from thinkcap.dialects import conversation, limits
from thinkcap.dialects.message_list import MessageList
from thinkcap.dialects.wire import Wire, invalid, validate
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json

CHANGES = ("tool_addition", "tool_removal")


class Tool(Wire):
    """One entry of `tools`."""

    name: str = ""
    description: str = ""
    input_schema: Json | None = None
    type: str = "custom"
    strict: bool = False
    defer_loading: bool = False


class _Target(Wire):
    name: str = ""
    definition: Tool | None = None


class _Change(Wire):
    type: str
    tool: _Target


class Tools:
    """Follows the history, and gives the text that tells the model of each change."""

    def __init__(self, declared: list[Tool], message_list: MessageList) -> None:
        limits.check_count(declared, limits.MOST_TOOLS, "tools", "tools")
        self.defined: dict[str, Json] = {}
        self.strict: set[str] = set()
        self.deferred: set[str] = set()
        self.withdrawn: set[str] = set()
        self._message_list = message_list
        # Nothing here runs Anthropic's own search, so the model could never find these tools.
        findable = not any(tool.type.startswith("tool_search") for tool in declared)
        for tool in declared:
            if self._define(tool) and tool.defer_loading and findable:
                self.deferred.add(tool.name)

    def reference(self, name: str) -> str:
        return conversation.introduction(self.defined[name]) if name in self.deferred else name

    def change(self, block: Any) -> None:
        """Take a `tool_addition` or a `tool_removal`. It is the past, so it cannot be refused."""
        with suppress(Rejected):
            change = validate(_Change, block)
            name, tool = change.tool.name, change.tool.definition
            if tool:
                name, is_new = tool.name, tool.name not in self.defined
                if self._define(tool) and is_new:
                    self.deferred.add(name)
            if name in self.defined:
                return self._announce(name, offered=change.type == "tool_addition")
        return self._message_list.leave_out("a change to a tool that is not defined")

    def _announce(self, name: str, *, offered: bool) -> None:
        if offered:
            self.withdrawn.discard(name)
            self._message_list.say("system", [conversation.introduction(self.defined[name])])
        else:
            self.withdrawn.add(name)
            self._message_list.say("system", [f"You can no longer call the tool {name}."])

    def _define(self, tool: Tool) -> bool:
        # Only Anthropic's models know the schema of a tool that its servers define.
        if tool.type != "custom" and not tool.input_schema:
            self._message_list.leave_out(f"the tool {tool.type[:40]!r}")
            return False
        if not tool.name:
            raise invalid("tools", "a tool has no name")
        self.defined[tool.name] = conversation.tool(tool.name, tool.description, tool.input_schema)
        (self.strict.add if tool.strict else self.strict.discard)(tool.name)
        return True
