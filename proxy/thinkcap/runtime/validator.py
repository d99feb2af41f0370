"""The process in which jsonschema-rs runs. It reads pickled jobs and writes a JSON line for each.

The library holds Python's lock while it works, and a client's schema decides how long that takes
and how much memory it needs, so it cannot run in the proxy's own process.
"""

import faulthandler
import json
import pickle
import re
import sys
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

MOST_SECONDS = 2
IDLE_SECONDS = 60
_MOST_BYTES = 256 << 20
_CAPITAL_TYPE = re.compile(r'"type": "[A-Z][A-Za-z]+"')  # as Gemini's clients write them


class Finding(NamedTuple):
    """Why a value did not pass. One that cannot be judged has not failed."""

    failed: bool
    words: str
    """The rest of a sentence about it."""


def check(schema: str, text: str) -> Finding | None:
    if (validator := _validator(schema)) is None:
        return Finding(False, "was not checked, since its schema is not valid or refers to another")
    try:
        value = _exactly(text)
        error = None if validator.is_valid(value) else next(validator.iter_errors(value))
    except json.JSONDecodeError:
        return Finding(True, "is not valid under its schema: it is not JSON")
    except UnicodeError:  # Rust has no string for half an emoji
        return Finding(False, "was not checked, since it is not valid Unicode")
    if error is None:
        return None
    path = "".join(f"/{step}" for step in error.instance_path)[:100]
    keyword = f" ({error.schema_path[-1]!s:.40})" if error.schema_path else ""
    where = f"{path and f' at {path}'}: {error.message[:200]}{keyword}"
    return Finding(True, f"is not valid under its schema{where}")


def _exactly(text: str) -> Any:
    """As a float, a number could overflow or be rounded past a bound."""
    return json.loads(text, parse_float=Decimal)


@lru_cache(maxsize=32)
def _validator(schema: str) -> Any:
    import jsonschema_rs as library

    options: dict[str, Any] = {"offline": True, "validate_formats": True, "mask": "the value"}
    with suppress(ValueError, library.ReferencingError):
        return library.validator_for(_exactly(schema), **options)
    # Many schemas are of an older draft than they say, or name one that nobody knows.
    mended = _exactly(_CAPITAL_TYPE.sub(lambda found: found[0].lower(), schema))
    mended.pop("$schema", None)
    for draft in (library.Draft202012Validator, library.Draft7Validator, library.Draft4Validator):
        with suppress(ValueError, library.ReferencingError):
            return draft(mended, **options)
    return None


def main() -> None:
    _validator("true")  # loading the library is no part of the first job's time
    with suppress(ImportError, OSError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    while True:
        # This timer ends the process even while native code holds Python's lock.
        faulthandler.dump_traceback_later(IDLE_SECONDS, exit=True)
        jobs = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        print(json.dumps([check(json.dumps(schema), text) for schema, text in jobs]), flush=True)


if __name__ == "__main__":
    with suppress(EOFError):
        main()
