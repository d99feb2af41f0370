"""`thinkcap serve`: listens, watches the backends, and shuts down without losing a thought."""

import asyncio
import errno
import signal
import socket
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import structlog
from aiohttp import web

from thinkcap.commands import systemd
from thinkcap.commands.greeting import greet
from thinkcap.commands.unused import name_unused
from thinkcap.config.reload import reloaded
from thinkcap.config.settings import Settings
from thinkcap.runtime.run import Run
from thinkcap.runtime.service import Service
from thinkcap.server.access import is_loopback
from thinkcap.server.app import App
from thinkcap.server.state import State
from thinkcap_backends.errors import SetupError

_THINKING_SHARE = 2 / 3  # of the grace period; the rest is for answers
_FLUSH_SECONDS = 2
_IDLE_SECONDS = 120  # for a connection with no whole request; longer than a balancer's own
_SWITCH_SECONDS = 0.0005
_BACKLOG = 1024
_MACOS_OPEN_MAX = 10_240

log = structlog.get_logger()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"port {port} is in use: pass another with --port") from error
        raise SetupError(
            f"cannot listen on {host} port {port}: check --host and --port ({error})"
        ) from error


async def serve(
    service: Service,
    state: State,
    listener: socket.socket,
    load: Callable[[], Settings] | None = None,
) -> None:
    """`load` reads the settings again, on SIGHUP."""
    app = App(service, state)
    _allow_every_descriptor()
    # While a thread parses a large body, the event loop waits this long after each system call.
    sys.setswitchinterval(_SWITCH_SECONDS)
    runner = web.AppRunner(
        app.application(),
        handler_cancellation=True,
        access_log=None,
        shutdown_timeout=_FLUSH_SECONDS,
        keepalive_timeout=_IDLE_SECONDS,
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    if load and sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, _reload, app, service, load)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=_BACKLOG).start()
    host, port = listener.getsockname()[:2]
    log.info("listening", url=f"{_url(host, port)}/v1")
    _warn_if_open(service.settings)

    background = [
        asyncio.create_task(
            service.pool.watch(service.profile, partial(name_unused, service.settings))
        ),
        asyncio.create_task(systemd.keep_alive()),
    ]
    if sys.stderr.isatty() and service.settings.log_format != "json":
        reachable = "localhost" if ip_address(host).is_unspecified else host
        background.append(asyncio.create_task(greet(service, _url(reachable, port))))
    systemd.notify("READY=1")
    try:
        await signals.get()
        systemd.notify("STOPPING=1")
        app.closing = True
        log.info("stopping; signal again to stop at once", turns=len(app.activity.running))
        waits = [
            asyncio.create_task(_wind_down(app, service.settings.shutdown_grace)),
            asyncio.create_task(signals.get()),
        ]
        background += waits
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in (*background, *app.work):
            task.cancel()
        await runner.cleanup()


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _reload(app: App, service: Service, load: Callable[[], Settings]) -> None:
    try:
        settings, waiting = reloaded(service.settings, load())
    except SetupError as error:
        log.error("nothing was reloaded", cause=str(error))
        return
    app.reload(settings)
    log.info(
        "reloaded", keys=len(settings.keys) + len(settings.api_key), presets=[*settings.presets]
    )
    if waiting:
        log.warning("these changes need a restart", settings=waiting)
    _warn_if_open(settings)


def _warn_if_open(settings: Settings) -> None:
    if not is_loopback(settings.host) and not settings.needs_a_key:
        log.warning("anyone who can reach this address can use the model: pass --api-key")


def _allow_every_descriptor() -> None:
    """The usual soft limit of 1,024 is less than a full queue and its upstream connections need."""
    if sys.platform != "win32":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        # macOS reports no hard limit, yet it refuses to set none.
        soft = _MACOS_OPEN_MAX if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _put_clients_first(runs: Collection[Run]) -> None:
    """The time that is left goes to those who are there to take their answer."""
    a_client_waits = any(run.waiting and not run.in_background for run in runs)
    for run in runs:
        if run.in_background and run.lease:
            run.lease.place.goes_last = True
            if a_client_waits and not run.waiting:
                run.answer_now("shutdown")


async def _wind_down(app: App, grace: float) -> None:
    async def wait_for_turns(seconds: float) -> None:
        with suppress(ValueError):  # there are none
            await asyncio.wait(app.work, timeout=seconds)

    _put_clients_first(app.activity.running)
    await wait_for_turns(grace * _THINKING_SHARE)
    for run in app.activity.running:
        run.answer_now("shutdown")
    await wait_for_turns(grace * (1 - _THINKING_SHARE))
