"""HTTP for one preview, on loopback. There are three kinds of address:

- `/` and `/static/` are our own page, which holds no secret.
- `/api/` acts as the person. It needs the token, and our own Origin.
- `/page/KEY/` is the file with its assets. Its sandbox gives it an origin of its own, so its
  scripts can neither read our page, which has the token, nor pass as it.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from mailgate.config.base import ConfigError
from mailgate.gateway.api import previews
from mailgate.gateway.api.client import Client, Declined, StoreError
from mailgate.web import assets
from mailgate.web.address import HOST, Address
from mailgate.web.drafts import Draft, Text
from mailgate.web.preview import Preview
from mailgate.web.rendering import static, with_head

LOOK_SECONDS = 1  # tool calls, and a gateway or a session that has died, notify nobody

_STATIC = {
    "index.html": "text/html",
    "app.css": assets.STYLE,
    **dict.fromkeys(("app.js", "cards.js", "drafts.js", "dom.js", "stage.js"), assets.SCRIPT),
}
_ALWAYS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_EXPLAINED = (Declined, ConfigError, StoreError, OSError)


class _Arguments(BaseModel):
    ids: list[str] = []
    request: int = 0
    words: Text = ""
    origin: Text = ""


@asynccontextmanager
async def serving(
    client: Client, path: Path, address: Address, listener: socket.socket
) -> AsyncIterator[None]:
    preview = Preview(client, path, address.directory)
    await preview.document.refresh()
    server = _Server(preview, address)
    runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    tasks = [
        asyncio.create_task(preview.document.watch(server.wake)),
        asyncio.create_task(client.wait_for(server.wake)),
    ]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await runner.cleanup()


class _Server:
    def __init__(self, preview: Preview, address: Address) -> None:
        self._preview, self._address = preview, address
        self._tabs: set[asyncio.Event] = set()
        self._frame = f"/page/{address.frame_key}/"

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._check(request)
            try:
                return await handler(request)
            except ValidationError as error:
                fault = error.errors()[0]
                place = ".".join(map(str, fault["loc"]))
                raise web.HTTPBadRequest(text=f"{place}: {fault['msg']}") from None
            except _EXPLAINED as error:
                raise web.HTTPConflict(text=str(error)) from None

        async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(_ALWAYS)

        app = web.Application(middlewares=[guard])
        app.on_response_prepare.append(add_headers)
        app.router.add_get("/", self._static)
        app.router.add_get("/static/{name}", self._static)
        app.router.add_get("/page/{key}/{name:.+}", self._page)
        app.router.add_get("/api/state", self._states)
        app.router.add_post("/api/{action}", self._act)
        return app

    def wake(self) -> None:
        for tab in self._tabs:
            tab.set()

    def _check(self, request: web.Request) -> None:
        # Another name for this machine may be an attacker's, by DNS rebinding.
        if request.headers.get("Host") != f"{HOST}:{self._address.port}":
            raise web.HTTPForbidden(text="Open the address that `mailgate preview` has printed.")
        if request.path.startswith("/api/"):
            # A WebSocket can set no header but this one.
            given = request.headers.get("Sec-WebSocket-Protocol") or request.headers.get("X-Token")
            is_ours = request.headers.get("Origin") == self._address.origin
            if not (is_ours and _is_secret(given or "", self._address.token)):
                raise web.HTTPForbidden(text="This address is not, or no longer, the preview's.")

    async def _static(self, request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in _STATIC:
            raise web.HTTPNotFound
        # `frame-src` also keeps the frame from navigating to another host.
        policy = (
            "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
            f"frame-src {self._address.origin}/page/; frame-ancestors 'none'"
        )
        headers = {"Content-Security-Policy": policy}
        return web.Response(text=static(name), content_type=_STATIC[name], headers=headers)

    async def _page(self, request: web.Request) -> web.Response:
        preview, name = self._preview, request.match_info["name"]
        if not _is_secret(request.match_info["key"], self._address.frame_key):
            raise web.HTTPNotFound
        edition, policy = (
            preview.document.edition,
            preview.policy(self._address.origin + self._frame),
        )
        allowed = " ".join(["response-origin", *(f'"{each}"' for each in preview.origins)])
        headers = {
            "Content-Security-Policy": f"sandbox allow-scripts allow-forms; {policy}",
            "Connection-Allowlist": f"({allowed})",  # covers WebRTC, which the policy does not
        }
        if name == preview.path.name:
            script = f'<script data-version="{edition.digest}">{static("frame.js")}</script>'
            page = with_head(edition.html, script).encode(errors="replace")
            return web.Response(
                body=page, content_type="text/html", charset="utf-8", headers=headers
            )
        try:
            data = await asyncio.to_thread(edition.assets.read, name)
        except OSError:
            raise web.HTTPNotFound(
                text="A preview shows one file, with its pictures, styles and scripts."
            ) from None
        kind = assets.type_of(name) or ""
        if kind == assets.SCRIPT or kind.startswith("font/"):  # modules and fonts need CORS
            headers["Access-Control-Allow-Origin"] = "*"
        return web.Response(body=data, content_type=kind, headers=headers)

    async def _states(self, request: web.Request) -> web.WebSocketResponse:
        """Send a tab the state, and again whenever that differs."""
        tab = web.WebSocketResponse(protocols=[self._address.token], compress=False)
        await tab.prepare(request)
        self._tabs.add(woken := asyncio.Event())
        try:
            async with asyncio.TaskGroup() as tasks:  # a fault ends the connection, which shows
                sending = tasks.create_task(self._keep_sending(tab, woken))
                await tab.receive()  # it says nothing until it closes
                sending.cancel()
        finally:
            self._tabs.remove(woken)
        return tab

    async def _keep_sending(self, tab: web.WebSocketResponse, woken: asyncio.Event) -> None:
        page = self._frame + quote(self._preview.path.name, errors="replace")
        sent: dict[str, Any] = {}
        with suppress(ConnectionError):
            # The frame can load while the anchors are being resolved.
            await tab.send_json({"page": page, "loads": self._preview.document.loads})
            while True:
                woken.clear()
                try:
                    state = await self._preview.state() | {"page": page}
                except _EXPLAINED as error:
                    state = sent | {"page": page, "trouble": str(error)}
                if state != sent:
                    await tab.send_json(sent := state)
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOOK_SECONDS):
                        await woken.wait()
                if sent.get("loads") != self._preview.document.loads:
                    await tab.send_json({"page": page, "loads": self._preview.document.loads})

    async def _act(self, request: web.Request) -> web.Response:
        preview, body = self._preview, await request.read()
        given, result = _Arguments.model_validate_json(body), dict[str, Any]()
        match request.match_info["action"]:
            case "check":
                pass
            case "save":
                await preview.save(Draft.model_validate_json(body))
            case "discard":
                preview.drafts.remove(*given.ids)
            case "send":
                preview.send(given.ids)
            case "answer":
                previews.answer(preview.client, preview.path, given.request, given.words)
            case "retry":
                previews.retry(preview.client, preview.path)
            case "allow":
                preview.allow(given.origin)
            case "changes":
                result["lines"] = await preview.changes()
            case "copy":
                result["name"], page = await preview.copy()
                result["page"] = page.decode()
            case "mail":
                result["to"] = await previews.mail_copy(preview.client, *await preview.copy())
            case _:
                raise web.HTTPNotFound
        self.wake()
        return web.json_response(result)


def _is_secret(given: str, secret: str) -> bool:
    return compare_digest(given.encode(errors="replace"), secret.encode())
