"""Tells systemd how we are. Outside a unit, it does nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


async def keep_alive() -> None:
    """Feeds the watchdog from the event loop, so that a stuck loop is what it notices."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    while microseconds.isdecimal():
        notify("WATCHDOG=1")
        await asyncio.sleep(int(microseconds) / 3e6)
