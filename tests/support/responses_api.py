"""A request and a tool for the Responses API."""

from tests.support.scripts import WEATHER

TOOL = {"type": "function", "strict": False, **WEATHER["function"]}
ASK = {"model": "x", "input": "Hi", "temperature": 0}
