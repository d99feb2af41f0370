"""A thought as `encrypted_content` or a `signature`, which is all that some clients send back.

It is only encoded. The client could have asked for the same text, so there is nothing to hide.
"""

import base64
from contextlib import suppress

_PREFIX = "thinkcap-1:"


def seal(thought: str) -> str:
    return _PREFIX + base64.b64encode(thought.encode()).decode()


def unseal(sealed: str) -> str:
    """Empty for what another provider has encrypted."""
    if sealed.startswith(_PREFIX):
        with suppress(ValueError):
            return base64.b64decode(sealed.removeprefix(_PREFIX)).decode()
    return ""
