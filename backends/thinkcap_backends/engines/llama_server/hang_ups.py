"""Waits until the server has noticed a hang-up. A request sent sooner would get another slot.

The server sends no word of it, and a stream does not tell its slot. So `/slots` is asked for a busy
one that has the abandoned request's `n_predict`.
"""

import asyncio
from collections.abc import Collection

from thinkcap_backends.engines.llama_server.client import Client
from thinkcap_backends.engines.llama_server.state import SeatState, Stage
from thinkcap_backends.errors import Failure

_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.005
_BLIND_WAIT_SECONDS = 0.25


async def until_released(client: Client, seats: Collection[SeatState], n_predict: int) -> None:
    async def is_still_busy() -> bool:
        busy = [slot["params"] for slot in await client.slots() if slot["is_processing"]]
        ours = sum(seat.stage is Stage.RUNNING and seat.limit == n_predict for seat in seats)
        return sum(params["n_predict"] == n_predict for params in busy) > ours

    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while await is_still_busy():
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        pass  # The request that looks like ours is another client's.
    except Failure:  # The server has `--no-slots`.
        await asyncio.sleep(_BLIND_WAIT_SECONDS)
