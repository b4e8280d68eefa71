"""Links go out through a real SMTP server on loopback."""

import ssl
import subprocess

import pytest
from aiosmtpd.smtp import AuthResult

from grader.errors import InputError
from grader.gradebook.database import Database
from grader.service.course import Course
from grader.service.mail import Letter, Mailing, MailServer, Recipient
from tests.service.mailbox import mail_server, token_in

PASSWORD = "made-up password"
NAMES = [
    "김민수" * 30,
    'Lee, "Bo" <other@example.edu>',
    "Eve\r\nBcc: other@example.edu",
    "=?utf-8?q?Eve=0D=0ABcc=3A_other=40example=2Eedu?=",
]
CLASS = [Recipient(f"s{at}", name, f"s{at}@example.edu") for at, name in enumerate(NAMES)]


@pytest.fixture
def course(tmp_path):
    with Database(tmp_path) as database:
        yield Course(tmp_path, database)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    )
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return path, context


def mail(course, url, recipients, password="", replaces=False):
    server = MailServer.at(url, "조교 <ta@example.edu>", password)
    letter = Letter("AI\nBcc: other@example.edu", "https://example.edu/ai/", "ko")
    mailing = Mailing(course, server, letter, recipients, "Ann", replaces)
    mailing.run()
    return mailing


def test_each_student_gets_their_own_link_and_names_stay_text(course):
    with mail_server(letters_per_connection=3) as box:
        assert mail(course, f"smtp://{box.address}", CLASS).sent == len(CLASS)
    for student, (envelope, letter) in zip(CLASS, box.letters, strict=True):
        [address] = letter["To"].addresses
        assert envelope == [address.addr_spec] == [student.email] and "Bcc" not in letter
        assert address.display_name[:3] == student.name[:3]
        assert course.invitations.with_token(token_in(letter)).id == student.id
        assert "https://example.edu/ai/join#" in letter.get_content()


def test_whoever_is_not_reached_keeps_their_link_and_a_mailing_can_be_undone(course):
    def working():
        return [id for id, token in earlier.items() if course.invitations.with_token(token)]

    earlier = course.invitations.add([each.id for each in CLASS], "Ann")
    students = [CLASS[0], CLASS[1]._replace(email="gone@example.edu"), CLASS[2]._replace(email="")]
    with mail_server(letters_in_all=1) as box:
        mailing = mail(course, f"smtp://{box.address}", [*students, CLASS[3]], replaces=True)
    assert (mailing.sent, mailing.refused, mailing.without_email) == (1, ["s1"], ["s2"])
    assert "code 452" in mailing.problem["en"] and working() == ["s1", "s2", "s3"]
    assert len(course.invitations.live()) == 4
    course.database.undo(course.database.last_act(), "Ann")
    assert len(working()) == 4 and not course.invitations.with_token(token_in(box.letters[0][1]))


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_the_password_goes_only_to_a_trusted_server(
    course, certificate, scheme, monkeypatch, caplog
):
    def authenticate(_server, _session, _envelope, _mechanism, login):
        tried.append(given := login.password.decode())
        return AuthResult(
            success=given == PASSWORD,
            handled=False,
            message=None if given == PASSWORD else f"535 Not {given}",
        )

    def outcome(box, password=PASSWORD):
        mailing = mail(course, f"{scheme}://ta%40example.edu@{box.address}", CLASS[:1], password)
        return mailing.sent or mailing.problem["en"]

    tried, (path, context) = [], certificate
    options = {"authenticator": authenticate, "auth_require_tls": False}
    with mail_server(**options) as plain:
        assert "encryption" in outcome(plain)
    with mail_server(**options, **{"tls" if scheme == "smtps" else "tls_context": context}) as box:
        assert "encryption" in outcome(box) and not tried
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert outcome(box) == 1
        assert outcome(box, "mistyped") == "The mail server refused the user name or the password."
    assert "mistyped" not in "".join(e.message for e in caplog.records if "grader" in e.name)


@pytest.mark.parametrize(
    "url", ["smtp://ta:secret@localhost", "ta:secret@localhost", "http://localhost:1", "smtp://[a"]
)
def test_a_wrong_address_is_not_repeated(url):
    with pytest.raises(InputError, match="Write --smtp as") as raised:
        MailServer.at(url, "ta@example.edu", "")
    assert "secret" not in str(raised.value)
