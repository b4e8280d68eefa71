"""Handing in from the checker, to a stand-in for the service."""

import json
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from grader.checker import submit
from grader.checker.display import CheckerError

DONE = {
    "state": "done",
    "status": "graded",
    "receipt": {"received_at": "2027-03-01T09:00:00Z", "sha256": "abc123"},
    "notes": ["A note."],
    "exercises": {"a": {"title": "A", "checks": [], "hints": []}},
}


@pytest.fixture
def service(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.path, self.headers, body))
            status, answer = server.answers.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GRADER_LINK", f"http://127.0.0.1:{server.server_port}/ai/join#t0k-en\n")
        yield server
        server.shutdown()


def hand_in():
    return submit.hand_in("demo", 'my "work".py', b"x = 1\r\n\xff", "en")


def test_the_file_arrives_whole_and_the_results_come_back(service):
    service.answers = [(202, {"id": 7}), (200, {"state": "queued"}), (200, DONE)]
    report = hand_in()
    (path, headers, body), *polls = service.requests
    assert path == "/ai/api/assignments/demo/submissions?lang=en"
    assert headers["Authorization"] == "Bearer t0k-en"
    form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
    (file,) = form.get_payload()
    assert (file.get_filename(), file.get_payload(decode=True)) == (
        "my _work_.py",
        b"x = 1\r\n\xff",
    )
    assert [poll[0] for poll in polls] == ["/ai/api/submissions/7?lang=en"] * 2
    assert "abc123" in report["notes"][0]
    assert report["exercises"] == DONE["exercises"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((429, {"error": "No attempts are left."}), "not handed in: No attempts"),
        ((302, ""), "HTTP 302"),
        ((200, "<html>Log in to the Wi-Fi"), "nothing was handed in"),
    ],
)
def test_a_refusal_is_never_taken_for_a_receipt(service, answer, words):
    service.answers = [answer]
    with pytest.raises(CheckerError, match=words):
        hand_in()
    assert len(service.requests) == 1


def test_trouble_after_the_upload_does_not_look_like_a_lost_file(service):
    service.answers = [(202, {"id": 7}), (502, "")]
    assert "Your work is in" in hand_in()["notes"][0]


def test_a_link_without_its_token_sends_nothing(service, monkeypatch):
    monkeypatch.setenv("GRADER_LINK", f"http://127.0.0.1:{service.server_port}/join")
    with pytest.raises(CheckerError, match="not a personal link"):
        hand_in()
    assert service.requests == []
