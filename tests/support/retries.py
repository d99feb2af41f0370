"""A client that gives up and tries again."""

from tests.support.engines import wait_for
from tests.support.streams import opened

RETRY = {"X-Stainless-Retry-Count": "1"}


def thinking_spent(proxy):
    return sum(own.totals["thinking"] for own in proxy.app.activity.histories.values())


def abandon(proxy, headers=None, **fields):
    """Gives the thinking tokens that have been spent in all."""
    with opened(proxy.url, headers or {}, **fields) as response:
        response.read(3000)
    wait_for(lambda: not proxy.running)
    return thinking_spent(proxy)
