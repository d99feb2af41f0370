"""The dashboard's page."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from aiohttp import web

_PARTS = {"style": ["style.css"], "script": ["common.js", "running.js", "history.js", "main.js"]}


async def serve(_: web.Request) -> web.Response:
    html, policy = _page()
    headers = {"Content-Security-Policy": policy}
    return web.Response(text=html, content_type="text/html", headers=headers)


@cache
def _page() -> tuple[str, str]:
    """The style and the script go inside the page, so it works under any prefix with no key."""
    folder = files(__package__)
    html = (folder / "index.html").read_text(encoding="utf-8")
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, names in _PARTS.items():
        code = "\n".join((folder / name).read_text(encoding="utf-8") for name in names)
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{code}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        rules.append(f"{tag}-src 'sha256-{digest}'")
    return html, "; ".join(rules)
