"""Which exit a request gets, and how much evidence that needs."""

import math
import re

from thinkcap.core.request import Request
from thinkcap.policies.exits.closing import Closing, Landing
from thinkcap.policies.exits.settled_reply import SettledReply
from thinkcap.policies.exits.short_answer import ShortAnswer
from thinkcap.policies.exits.wording import asks_for_code_or_prose
from thinkcap.turn.policy import Policy
from thinkcap_backends.text.vocabulary import Vocabulary

_LOOKED_AT = 400  # characters at either end of a tool's result, which is where an error stands
_ERROR = re.compile(
    r"error|exception|traceback|fail|denied|not found|no such|exit(?:ed with)? code:? [1-9]",
    re.IGNORECASE,
)


def exits_for(
    request: Request, confidence: float, vocabulary: Vocabulary, *, lands: bool = True
) -> list[Policy]:
    if confidence >= 1:
        return []
    signs = max(_nines(confidence), 1) + _follows_an_error(request)
    closing = Closing(max(signs, 2))  # No thought ends on one sign alone.
    landing = [Landing()] if lands else []
    if request.kind != "other":
        return [*landing, SettledReply(signs)]
    if asks_for_code_or_prose(request):
        return [*landing, closing]
    return [*landing, ShortAnswer(confidence, closing, vocabulary), closing]


def _nines(confidence: float) -> int:
    """2 for 0.99 and 0.993, and 3 for 0.999."""
    return math.floor(round(-math.log10(1 - confidence), 6))


def _follows_an_error(request: Request) -> bool:
    """Programs report errors in English, and a false alarm costs only a sentence of thought."""
    results = (str(message.get("content")) for message in request.latest_results)
    return any(_ERROR.search(text[:_LOOKED_AT] + text[-_LOOKED_AT:]) for text in results)
