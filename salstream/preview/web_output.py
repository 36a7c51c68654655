"""HTTP and WebSocket server for the browser preview. Every request requires the token."""

import asyncio
import json
import logging
import os
import re
import secrets
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

import cv2
from aiohttp import WSMsgType, web

from salstream.errors import OptionError, SetupError, describe_error
from salstream.preview.session import KEY_BINDINGS, LiveSession, RenderedFrame

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src "
        "data:; connect-src 'self'; frame-ancestors 'none'"
    ),
}
_IDLE_SECONDS = 0.25
# aiohttp's log would include request lines, which contain the token.
_DISABLED_LOGGER = logging.Logger("salstream.web", logging.CRITICAL + 1)


class WebOutput:
    """Each client requests a frame after drawing the previous one, so none blocks another."""

    def __init__(self, session: LiveSession, host: str, port: int) -> None:
        self._session, self._host, self._port = session, host, port
        self._token = _get_access_token()
        self._loop = asyncio.new_event_loop()
        self._jpeg_executor = ThreadPoolExecutor(1, "salstream-jpeg")
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="salstream-web", daemon=True
        )
        self._frame_event = asyncio.Event()
        self._jpeg_cache: deque[tuple[RenderedFrame, asyncio.Future[bytes]]] = deque(maxlen=2)
        self._client_sockets: set[web.WebSocketResponse] = set()

    def __enter__(self) -> Self:
        application = web.Application(middlewares=[self._require_token])
        application.add_routes(
            [
                web.get("/", self._serve_page),
                web.get("/view", self._serve_websocket),
                web.get("/snapshot.png", self._serve_snapshot),
            ]
        )
        self._runner = web.AppRunner(
            application, access_log=None, logger=_DISABLED_LOGGER, shutdown_timeout=0.3
        )
        self._loop.set_default_executor(self._jpeg_executor)
        self._thread.start()
        try:
            asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise SetupError(
                    f"can't listen on {self._host} port {self._port}: {describe_error(error)}"
                ) from error
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._jpeg_executor.shutdown()
        self._loop.close()

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
        host = f"[{host}]" if ":" in host else host
        return f"http://{host}:{self._runner.addresses[0][1]}/?token={self._token}"

    def show_frame(self, rendered: RenderedFrame | None) -> None:
        self._loop.call_soon_threadsafe(self._notify_clients)

    def _notify_clients(self) -> None:
        self._frame_event.set()
        self._frame_event = asyncio.Event()

    async def _start_server(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self._port).start()

    async def _stop_server(self) -> None:
        # Lets the page distinguish the end of the run from a lost connection.
        end_notifications = [socket.send_json({"ended": True}) for socket in self._client_sockets]
        with suppress(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*end_notifications, return_exceptions=True), _IDLE_SECONDS
            )
        await self._runner.cleanup()
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in other_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)

    @web.middleware
    async def _require_token(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if not secrets.compare_digest(
            request.query.get("token", "").encode(errors="replace"), self._token.encode()
        ):
            return web.Response(status=403)
        return await handler(request)

    async def _serve_page(self, request: web.Request) -> web.Response:
        page, script = (
            Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.js")
        )
        text = page.replace(
            "/*SCRIPT*/", f"const SHORTCUTS = {json.dumps(KEY_BINDINGS)};\n{script}"
        )
        return web.Response(text=text, content_type="text/html", headers=_HEADERS)

    async def _serve_snapshot(self, request: web.Request) -> web.Response:
        if (displayed := self._session.displayed_frame) is None:
            return web.Response(status=404)
        png = await self._loop.run_in_executor(
            None, lambda: cv2.imencode(".png", displayed.image.to_bgr())[1].tobytes()
        )
        return web.Response(body=png, content_type="image/png", headers=_HEADERS)

    async def _serve_websocket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False, max_msg_size=1024)
        await socket.prepare(request)
        self._client_sockets.add(socket)
        try:
            with suppress(ConnectionError):
                await self._handle_messages(socket, is_bare="bare" in request.query)
        finally:
            self._client_sockets.discard(socket)
        return socket

    async def _handle_messages(self, socket: web.WebSocketResponse, *, is_bare: bool) -> None:
        def get_current_frame() -> RenderedFrame | None:
            """The bare view is a video source for other programs, so it ignores pause."""
            return self._session.latest_frame if is_bare else self._session.displayed_frame

        last_sent = None
        async for message in socket:
            if message.type is not WSMsgType.TEXT:
                break
            action, _, value = message.data.partition(" ")
            if action != "next":
                self._session.apply_action(action, value or None)
                continue
            if get_current_frame() is last_sent:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._frame_event.wait(), _IDLE_SECONDS)
            rendered = get_current_frame()
            is_new = rendered is not None and rendered is not last_sent
            await socket.send_json(self._session.get_state() | {"has_image": is_new})
            if rendered and is_new:
                await socket.send_bytes(await self._get_jpeg(rendered))
            last_sent = rendered

    def _get_jpeg(self, rendered: RenderedFrame) -> asyncio.Future[bytes]:
        """Encode `rendered` on the first request, and share the result among all clients."""
        jpeg = next(
            (jpeg for cached_frame, jpeg in self._jpeg_cache if cached_frame is rendered), None
        )
        if jpeg is None:
            jpeg = self._loop.run_in_executor(None, _encode_jpeg, rendered)
            self._jpeg_cache.append((rendered, jpeg))
        return asyncio.shield(jpeg)


def _encode_jpeg(rendered: RenderedFrame) -> bytes:
    return cv2.imencode(".jpg", rendered.image.to_bgr(), [cv2.IMWRITE_JPEG_QUALITY, 85])[
        1
    ].tobytes()


def _get_access_token() -> str:
    """Return SALSTREAM_TOKEN, which keeps the URL stable for OBS, or a random token.

    It is not a command-line option because `ps` would show it.
    """
    token = os.environ.get("SALSTREAM_TOKEN") or secrets.token_urlsafe(16)
    if not re.fullmatch(r"[\w-]{16,200}", token, re.ASCII):
        raise OptionError("SALSTREAM_TOKEN must be 16 to 200 letters, digits, - or _")
    return token
