"""A request and a tool for Anthropic's API."""

from tests.support.rig import QUESTION
from tests.support.scripts import WEATHER

TOOL = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
THINKING = {"type": "adaptive"}
ASK = {"model": "claude", "max_tokens": 4000, "messages": QUESTION, "thinking": THINKING}
