"""The values of `format` that a grammar keeps to, as patterns that may allow a little more."""

_HEX = "[0-9a-fA-F]"
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = rf"(\d{{4}}-({_DAY})|(\d\d{_FOURTH}|({_FOURTH}|00)00)-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:([0-5]\d|60)(\.\d+)?([Zz]|[+-]{_CLOCK})"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_YEARS = r"(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(\.{_BYTE}){{3}}"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]"
_MAILBOX = rf'({_ATOM}+(\.{_ATOM}+)*|"[ -~]*")'
_ADDRESS = r"\[[\w.:]+\]"


def _groups(most: int) -> str:
    return f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{0,{most - 1}}})?" if most else ""


def _in_uri(also: str) -> str:
    return rf"([\w.~!$&'()*+,;={also}-]|%{_HEX}{_HEX})"


_SHORTENED = "|".join(f"{_groups(before)}::{_groups(7 - before)}" for before in range(8))
_WITH_IPV4 = f"({_HEX}{{0,4}}:){{2,7}}{_IPV4}"
_IPV6 = f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{7}}|{_SHORTENED}|{_WITH_IPV4})"
_PATH = f"(/{_in_uri(':@/')}*)?"
_AUTHORITY = rf"//({_in_uri(':')}*@)?({_in_uri('')}*|\[{_IPV6}\])(:\d*)?"
_ENDING = rf"(\?{_in_uri(':@/?')}*)?(#{_in_uri(':@/?')}*)?"

_BODIES = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P({_YEARS}({_HOURS})?|{_HOURS}|\d+W)",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "hostname": _HOST,
    "email": f"{_MAILBOX}@({_HOST}|{_ADDRESS})",
    "uri": f"[a-zA-Z][a-zA-Z0-9+.-]*:({_AUTHORITY}{_PATH}|/?({_in_uri(':@')}+{_PATH})?){_ENDING}",
}
FORMATS = {name: f"^{body}$" for name, body in _BODIES.items()}
