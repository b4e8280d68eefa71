"""What holds for every request and response, whatever the route."""

import asyncio
from contextlib import suppress

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grader.messages import Text, say

SILENT_SECONDS = 60
LINGER_SECONDS = 10
LINGER_SILENT_SECONDS = 1
LINGER_BYTES = 200_000_000

HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; "
    b"img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    b"frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
    b"referrer-policy": b"no-referrer",
    b"cross-origin-opener-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}


class Refusal(Exception):
    """Becomes a page or a JSON error, in the reader's language."""

    def __init__(self, status: int, why: Text, retry_after: int | None = None) -> None:
        super().__init__(why["en"])
        self.status, self.why, self.retry_after = status, why, retry_after


def not_found() -> Refusal:
    return Refusal(404, say("service.not_found"))


def too_large(limit: int) -> Refusal:
    return Refusal(413, say("service.too_large", megabytes=limit // 10**6))


def bounded(request: Request, limit: int, refusal: Refusal) -> Request:
    """The same request, whose body is refused as soon as it passes the limit or stalls."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    room = limit

    async def receive() -> Message:
        nonlocal room
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(408, say("service.stalled")) from None
        room -= len(message.get("body", b""))
        if room < 0:
            raise refusal
        return message

    return Request(request.scope, receive)


class Protected:
    """Adds the headers, and sees that a refusal reaches a client that is still sending."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"])
        is_unread = b"transfer-encoding" in given or given.get(b"content-length", b"0") != b"0"

        async def receiving() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                added = HEADERS | ({b"connection": b"close"} if is_unread else {})
                message["headers"] += [each for each in added.items() if each[0] not in own]
            elif is_unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                await _linger(receive)
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receiving, sending)


async def _linger(receive: Receive) -> None:
    """Closing on unread bytes resets the connection, and the client never reads the answer."""
    dropped = 0
    with suppress(TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            while dropped < LINGER_BYTES:
                message = await asyncio.wait_for(receive(), LINGER_SILENT_SECONDS)
                if not message.get("more_body"):
                    return
                dropped += len(message["body"])
