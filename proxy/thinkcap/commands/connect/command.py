"""Asks a running thinkcap about its model, and prints an agent's settings for it."""

import argparse
import asyncio
import os
import sys
from urllib.parse import quote

from thinkcap.commands.connect.agents import AGENTS, KEY, Served
from thinkcap.config.settings import Settings, base_url
from thinkcap_backends.errors import NotFound, Rejected, SetupError, Unreachable
from thinkcap_backends.leg import Json
from thinkcap_backends.listing import named
from thinkcap_backends.net.http import Http

_ROOMY_CONTEXT = 32_768


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", type=str.lower, choices=AGENTS, help="the agent to set up")
    parser.add_argument("--url", type=base_url, help="where thinkcap runs (default: this machine)")


def connect(settings: Settings, arguments: argparse.Namespace) -> int:
    """Only the settings go to the standard output, so that a shell or a file can take them."""
    url = arguments.url or f"http://127.0.0.1:{settings.port}"
    served = asyncio.run(_served(url, arguments.name, settings))
    if served.needs_a_key:
        print(f"# Wherever the agent runs, export {KEY} with your key.", file=sys.stderr)
    if served.context < _ROOMY_CONTEXT:
        print(f"# An agent will soon fill a context of {served.context:,}.", file=sys.stderr)
    files = AGENTS[arguments.client](served)
    for place, text in files.items():
        print(f"# For {place}:", file=sys.stdout if len(files) > 1 else sys.stderr)
        print(text, end="\n\n" if len(files) > 1 else "\n", flush=True)
    return 0


async def _served(url: str, name: str | None, settings: Settings) -> Served:
    configured = [*settings.api_key, *(own.key for own in settings.keys.values())]
    key = os.environ.get(KEY, "").strip() or next(iter(configured), None)
    proxy = Http(url, key, settings.load_timeout)
    try:
        model = _choose((await proxy.json("/v1/models"))["data"], name)
        # Behind a router, a model's context is known only once it has been loaded.
        hello = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
        await proxy.json("/v1/chat/completions/input_tokens", hello)
        described = await proxy.json(f"/v1/models/{quote(model)}")
        able = (await proxy.json("/api/show", {"model": model}))["capabilities"]
        context = described["context_length"]
    except (Unreachable, NotFound, KeyError) as error:
        raise SetupError(f"no thinkcap is ready at {url}: start it, or pass --url") from error
    except SetupError as error:
        problem = "refuses that key" if key else "needs a key"
        raise SetupError(f"{url} {problem}: set {KEY} to one of its own") from error
    finally:
        await proxy.close()
    return Served(url, model, context, "vision" in able, needs_a_key=key is not None)


def _choose(models: list[Json], name: str | None) -> str:
    model = named(models, name) if name else next(iter(models), None)
    names = ", ".join(each["id"] for each in models)
    if model is None:
        raise Rejected(f"there is no model {name!r}; choose from: {names}")
    if name is None and len(models) > 1:
        print(f"# This is for {model['id']!r}. With --name, choose from: {names}", file=sys.stderr)
    return str(model["id"])
