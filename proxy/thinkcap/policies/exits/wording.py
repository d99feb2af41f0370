"""Tells some requests that a boxed answer would spoil, even if the model would give one.

A model can be sure that a sum is 1060 though it was asked for the program that finds it, and it may
box that by itself. The words here are English. In any language, code also shows by its fences.
"""

import re

from thinkcap.core.request import Request

_LOOKED_AT = 4000  # characters at either end of a message, which is where its task stands
_TASK = re.compile(
    r"""
    (?: ^ | [.!?:,]\s | \b(?:please|you|and|then|now|also|to)\s ) \s{0,9}
    (?: (?:write|draft|compose|generate|implement|code|give|show|tell)\s (?:me\s|us\s)?
        (?:an?|some|the|about)\s (?:[\w+\#-]+\s){0,3}?
        (?:function|program|script|class|query|code|test|implementation|algorithm|regex|proof|poem
          |story|essay|e-?mail|letter|summary|report|article|explanation|paragraph|table|list)s?\b
      | (?:explain|describe|justify)\b (?!\s(?:your|each|the)\s(?:reason|answer|step|work))
      | (?:prove|show\sthat|summari[sz]e|translate|implement|refactor|debug|rewrite|discuss)\b )
    | (?: ^ | [.!?]\s ) (?: write\s(?!your|the\s(?:final\s)?answer|it\b|[$\\\d]) | why\b | compare\b
                          | how\s(?:do|can|should|would)\s(?:i|we|you)\b )
    | \b (?:python|javascript|typescript|sql|bash|c\+\+|golang|html) (?!\w)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def asks_for_code_or_prose(request: Request) -> bool:
    texts = [str(message.get("content") or "") for message in request.messages[-2:]]
    if any("```" in text for text in texts):
        return True
    task = texts[-1] if texts else ""
    return any(_TASK.search(part) for part in (task[:_LOOKED_AT], task[-_LOOKED_AT:]))
