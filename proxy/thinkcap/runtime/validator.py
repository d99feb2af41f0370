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
from functools import lru_cache
from typing import Any

MOST_SECONDS = 2
IDLE_SECONDS = 60
_MOST_BYTES = 256 << 20
_CAPITAL_TYPE = re.compile(r'"type": "[A-Z][A-Za-z]+"')  # as Gemini's clients write them


def fault(schema: str, text: str) -> str | None:
    """What is wrong with a JSON text, as the rest of a sentence about it."""
    if (validator := _validator(schema)) is None:
        return "was not checked, since its schema is not valid or refers to another"
    try:
        value = json.loads(text)
        error = None if validator.is_valid(value) else next(validator.iter_errors(value))
    except json.JSONDecodeError:
        return "is not valid under its schema: it is not JSON"
    except UnicodeError:  # Rust has no string for half an emoji
        return "was not checked, since it is not valid Unicode"
    if error is None:
        return None
    path = "".join(f"/{step}" for step in error.instance_path)[:100]
    return f"is not valid under its schema{path and f' at {path}'}: {error.message[:200]}"


@lru_cache(maxsize=32)
def _validator(schema: str) -> Any:
    import jsonschema_rs as library

    options: dict[str, Any] = {"offline": True, "validate_formats": True, "mask": "the value"}
    with suppress(ValueError, library.ReferencingError):
        return library.validator_for(json.loads(schema), **options)
    # Many schemas are of an older draft than they say, or name one that nobody knows.
    mended = json.loads(_CAPITAL_TYPE.sub(lambda found: found[0].lower(), schema))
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
        print(json.dumps([fault(json.dumps(schema), text) for schema, text in jobs]), flush=True)


if __name__ == "__main__":
    with suppress(EOFError):
        main()
