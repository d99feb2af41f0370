"""Who may use the proxy: keys, web origins and Host names."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web

from thinkcap.config.settings import Settings
from thinkcap.dialects.errors import Forbidden, Unauthorized

_SHARED_CACHE = "shared"
# Nobody can register a name under these, so no site on the internet can rebind one.
_PRIVATE_DOMAINS = (".local", ".internal", ".home.arpa", ".svc")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Checks a request's key, and what a browser says of the page that sent it."""

    def __init__(self, settings: Settings) -> None:
        self._numbers: dict[bytes, int] = {}
        self._scopes_seen: set[str] = set()
        self.reload(settings)

    def reload(self, settings: Settings) -> None:
        # A key with no name keeps its number, or a reordered list would hand its turns to another.
        unnamed = list(map(_digest, settings.api_key))
        for digest in unnamed:
            self._numbers.setdefault(digest, len(self._numbers))
        # All digests have the same length, so a comparison does not reveal the length of a key.
        self._names = {digest: f"key {self._numbers[digest]}" for digest in unnamed}
        self._names |= {_digest(own.key): name for name, own in settings.keys.items()}
        self.holders = {name: digest.hex() for digest, name in self._names.items()}
        """What stands for each name's key. Stored text belongs to that, and never to the name."""
        self._admins = {name for name, own in settings.keys.items() if own.admin}
        sharers = {name for name, own in settings.keys.items() if own.share_cache}
        # A scope comes from the key itself, since its name may pass to somebody else.
        self._scopes = {
            name: _SHARED_CACHE if name in sharers else holder
            for name, holder in self.holders.items()
        }
        self._scopes_seen.update(self._scopes.values())
        self._origins = {origin.rstrip("/") for origin in settings.allow_origin}
        self._hosts = {_host_name(host) for host in settings.allow_host}
        self._on_loopback = is_loopback(settings.host)

    def owner(self, http: web.Request) -> str:
        """The name of the request's key. It is empty on a proxy that has no keys."""
        if not self._names:
            return ""
        scheme, _, bearer = http.headers.get("Authorization", "").partition(" ")
        offered = [bearer if scheme.lower() == "bearer" else "", http.headers.get("x-api-key", "")]
        matches = [
            name
            for digest in map(_digest, offered)
            for key, name in self._names.items()
            if hmac.compare_digest(digest, key)
        ]
        if not matches:
            raise Unauthorized("send a valid key, as a bearer token or in x-api-key")
        return matches[0]

    def holder(self, http: web.Request) -> str:
        return self.holders.get(self.owner(http), "")

    def purview(self, http: web.Request) -> str | None:
        """The owner whose turns the request may see and steer. For an admin, None means all."""
        owner = self.owner(http)
        return None if owner in self._admins else owner

    def sees_everything(self, http: web.Request) -> bool:
        """An admin does, and so does anybody where there are no other keys."""
        return len(self._names) < 2 or self.purview(http) is None

    def cache_scope(self, owner: str) -> str:
        """The same for keys that may share cached prompts. It is empty while all of them may."""
        return self._scopes.get(owner, owner) if len(self._scopes_seen) > 1 else ""

    def allowed_origin(self, http: web.Request) -> str | None:
        origin = http.headers.get("Origin")
        return origin if origin and self._origins & {"*", origin.lower()} else None

    def check_browser(self, http: web.Request) -> None:
        headers = http.headers
        origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site")
        browser = origin or site or headers.get("User-Agent", "").startswith("Mozilla/")
        if browser and not self._names:
            self._check_host(_host_name(http.host))
        if self.allowed_origin(http) or site == "same-origin":
            return
        if origin and origin.partition("://")[2].lower() != http.host.lower():
            raise Forbidden(f"this web origin is not allowed: pass --allow-origin {origin}")
        embedded = (
            site in ("cross-site", "same-site") and headers.get("Sec-Fetch-Mode") != "navigate"
        )
        if embedded and not origin:
            raise Forbidden("a page on another origin needs a CORS request and --allow-origin")

    def _check_host(self, name: str) -> None:
        """A site could point its own name at this machine, and its pages would count as ours."""
        if self._hosts & {"*", name} or name == "localhost" or name.endswith(".localhost"):
            return
        # Other machines, and other containers, reach this one by a name of their own network.
        if not self._on_loopback and name and ("." not in name or name.endswith(_PRIVATE_DOMAINS)):
            return
        try:
            ipaddress.ip_address(name)
        except ValueError:
            raise Forbidden(f"this Host name is not allowed: pass --allow-host {name}") from None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.strip().encode(errors="replace")).digest()


def _host_name(host: str) -> str:
    try:
        return urlsplit(host if "//" in host else f"//{host}").hostname or ""
    except ValueError:
        return ""
