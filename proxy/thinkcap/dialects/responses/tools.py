"""The tools of a Responses request, with those that its history brings."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import Field

from thinkcap.dialects import conversation, limits
from thinkcap.dialects.foreign import Foreign
from thinkcap.dialects.message_list import MessageList
from thinkcap.dialects.responses.writer import ToolName
from thinkcap.dialects.wire import Wire, invalid, validate
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Tool(Wire):
    """One entry of `tools`."""

    type: str = "function"
    name: str = ""
    description: str = ""
    parameters: Json | None = None
    strict: bool = False
    format: Json = Field(default_factory=dict)
    tools: list["Tool"] = Field(default_factory=list, fail_fast=True)


class _Brought(Wire):
    tools: list[Tool] = Field(default_factory=list, fail_fast=True)


class Tools:
    """Gathers the tools that the model may call. A search may find one more than once."""

    def __init__(self, declared: list[Tool], message_list: MessageList) -> None:
        limits.check_count(declared, limits.MOST_TOOLS, "tools", "tools")
        self.defined: dict[ToolName, Json] = {}
        self.strict: set[str] = set()
        self.found_later: set[str] = set()
        self._message_list = message_list
        self._define(declared)

    def bring(self, item: Foreign) -> list[str]:
        """Take the tools that a search found or the client adds, and introduce them."""
        listed = {name.flat for name in self.defined} - self.found_later
        with suppress(Rejected):  # The item belongs to the past, so it cannot be refused.
            brought = self._define(
                [t for t in validate(_Brought, item.model_extra).tools if t.name]
            )
            if self._message_list.has_a_reply:  # Until then, no prompt is cached that lacks them.
                self.found_later |= {name.flat for name in brought} - listed
                return [conversation.introduction(self.defined[name]) for name in brought]
        return []

    def _define(self, tools: list[Tool]) -> list[ToolName]:
        names = []
        for name, tool in self._flattened(tools):
            if name.custom:
                description = f"{tool.description}\n{tool.format.get('definition', '')}".strip()
                self.defined[name] = conversation.tool(name.flat, description, _FREE_TEXT)
            else:
                self.defined[name] = conversation.tool(name.flat, tool.description, tool.parameters)
            (self.strict.add if tool.strict else self.strict.discard)(name.flat)
            names.append(name)
            limits.check_count(self.defined, limits.MOST_TOOLS, "tools", "tools")
        return names

    def _flattened(
        self, tools: list[Tool], namespace: str | None = None
    ) -> Iterator[tuple[ToolName, Tool]]:
        for tool in tools:
            if tool.type == "namespace":
                yield from self._flattened(tool.tools, tool.name)
            elif tool.type not in ("function", "custom"):  # Nothing here could run a hosted tool.
                self._message_list.leave_out(f"the tool {tool.type[:40]!r}")
            elif tool.name:
                yield ToolName(tool.name, namespace, custom=tool.type == "custom"), tool
            else:
                raise invalid("tools", "a tool has no name")
