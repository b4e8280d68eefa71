"""A real SMTP server on loopback, which keeps what it gets."""

import asyncio
import email
import email.policy
import re
import threading
from contextlib import contextmanager

from aiosmtpd.smtp import SMTP


class Mailbox:
    """It knows no user `gone`, and has limits as real servers do."""

    def __init__(self, letters_per_connection, letters_in_all):
        self.letters, self.address = [], ""
        self._per_connection, self._in_all = letters_per_connection, letters_in_all

    async def handle_RCPT(self, server, session, envelope, address, options):
        session.count = getattr(session, "count", 0) + 1
        if session.count > self._per_connection:
            return "421 Too many in one connection"
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if len(self.letters) >= self._in_all:
            return "452 Over the quota"
        letter = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.letters.append((envelope.rcpt_tos, letter))
        return "250 OK"


@contextmanager
def mail_server(letters_per_connection=9999, letters_in_all=9999, tls=None, **options):
    async def serve():
        def connection():
            return SMTP(box, hostname="localhost", **options)

        box.loop, box.stop = asyncio.get_running_loop(), asyncio.Event()
        async with await box.loop.create_server(connection, "127.0.0.1", 0, ssl=tls) as server:
            box.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            ready.set()
            await box.stop.wait()

    box, ready = Mailbox(letters_per_connection, letters_in_all), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    assert ready.wait(30)
    try:
        yield box
    finally:
        box.loop.call_soon_threadsafe(box.stop.set)
        thread.join(30)


def token_in(letter):
    return re.search(r"/join#(\w+)", letter.get_content())[1]
