"""Hand a file in to the course's service, and wait for its public results."""

import json
import os
import re
import time
from getpass import getpass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, Request, build_opener

from grader.checker.display import CheckerError, Report, write
from grader.messages import pick, say

LINK_VARIABLE = "GRADER_LINK"

_LINK = re.compile(r"(https?://[^\s/#?@]+(?:/[^\s#?]*)?)/join/?(?:\?[^\s#]*)?#([\w.~+/=-]+)", re.A)
_SECONDS_FOR_A_REQUEST = 120
_SECONDS_TO_WAIT = 300
_LONGEST_PAUSE = 5


def hand_in(assignment: str, name: str, data: bytes, language: str) -> Report:
    service = _Service(_personal_link(language), language)
    accepted = service.ask(
        f"assignments/{quote(assignment, safe='')}/submissions", *_multipart(name, data)
    )
    if "id" not in accepted:
        raise CheckerError(say("checker.not_the_service"))
    write(pick(say("checker.handed_in", name=name), language))
    answer = _await_result(service, str(accepted["id"]))
    if not answer:
        return {"notes": [pick(say("checker.results_later"), language)]}
    receipt = pick(say("checker.receipt", **answer["receipt"]), language)
    return {"notes": [receipt, *answer["notes"]], "exercises": answer["exercises"]}


def _personal_link(language: str) -> str:
    """It is asked for, because as an argument it would be saved in the notebook."""
    try:
        return os.environ.get(LINK_VARIABLE) or getpass(pick(say("checker.link"), language))
    except (EOFError, NotImplementedError):  # There is no keyboard.
        return ""


def _await_result(service: "_Service", submission: str) -> dict[str, Any] | None:
    """The file has arrived by now, so an error here must not look like a failure to hand in."""
    pause, end = 0.2, time.monotonic() + _SECONDS_TO_WAIT
    while time.monotonic() < end:
        try:
            answer = service.ask(f"submissions/{quote(submission, safe='')}")
        except CheckerError:
            break
        if answer.get("state") == "done":
            return answer
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
    return None


def _multipart(name: str, data: bytes) -> tuple[bytes, str]:
    boundary = os.urandom(16).hex()
    name = re.sub(r'["\\\r\n]', "_", name)
    head = (
        f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n'
        "Content-Type: application/octet-stream\r\n\r\n"
    )
    body = head.encode(errors="replace") + data + f"\r\n--{boundary}--\r\n".encode()
    return body, f"multipart/form-data; boundary={boundary}"


class _Service:
    def __init__(self, link: str, language: str) -> None:
        if not (parts := _LINK.fullmatch(link.strip())):
            raise CheckerError(say("checker.bad_link"))
        self._address, self._token = parts.groups()
        self._language = language

    def ask(self, path: str, body: bytes | None = None, kind: str = "") -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._token}"}
        if body:
            headers["Content-Type"] = kind
        try:
            request = Request(f"{self._address}/api/{path}?lang={self._language}", body, headers)
            with build_opener(_NoRedirects).open(request, timeout=_SECONDS_FOR_A_REQUEST) as answer:
                return _as_object(answer.read())
        except HTTPError as refusal:
            why = _as_object(refusal.read()).get("error") or f"HTTP {refusal.code}"
            raise CheckerError(say("checker.refused", why=str(why))) from None
        except (OSError, HTTPException, ValueError) as error:
            why = str(getattr(error, "reason", error))
            raise CheckerError(say("checker.unreachable", address=self._address, why=why)) from None


class _NoRedirects(HTTPRedirectHandler):
    """Following one would hand the token to another host, and drop the file."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _as_object(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError):
        return {}
