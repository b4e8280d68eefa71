"""Mailing students their links, through the course's SMTP server.

A link is stored only once the server has taken its letter. So whoever was not reached, even after
a crash, has no new link and keeps any earlier one, and mailing those without a link carries on.
"""

import logging
import smtplib
import ssl
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate, make_msgid, parseaddr
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from grader.errors import InputError
from grader.gradebook.invitations import named, new_secret, personal_link
from grader.gradebook.people import EMAIL
from grader.intake.submission import clean_name
from grader.messages import LANGUAGES, Text, say
from grader.service.course import Course

PASSWORD_VARIABLE = "GRADER_SMTP_PASSWORD"
PORTS = {"smtp": 587, "smtps": 465}
SILENT_SECONDS = 30
LONGEST_NAME = 100
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")

log = logging.getLogger(__name__)


class Recipient(NamedTuple):
    id: str
    name: str
    email: str


@dataclass(frozen=True)
class MailServer:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    sender: Recipient

    @classmethod
    def at(cls, url: str, sender: str, password: str) -> Self:
        """No error quotes the address, into which someone may have put a password."""
        try:
            parts = urlsplit(url)
            if parts.password is not None or not parts.hostname or parts.path not in ("", "/"):
                raise ValueError
            port, user = parts.port or PORTS[parts.scheme], unquote(parts.username or "")
            if parts.scheme not in PORTS:
                raise ValueError
        except (KeyError, ValueError):
            raise InputError(
                "Write --smtp as smtp://USER@mail.example.edu:587, or with smtps://. "
                f"The password goes into {PASSWORD_VARIABLE}."
            ) from None
        name, email = parseaddr(sender)
        if not EMAIL.fullmatch(email):
            raise InputError('With --smtp, give --mail-from as "AI course <ai@example.edu>".')
        if bool(user) != bool(password) or not (user + password).isascii():
            raise InputError(
                f"Give both a user in --smtp and {PASSWORD_VARIABLE}, in ASCII, or neither."
            )
        return cls(parts.scheme, parts.hostname, port, user, password, Recipient("", name, email))

    def connect(self) -> smtplib.SMTP:
        """Links are secrets, so only a relay on this machine is spoken to without TLS."""
        tls, own_name = ssl.create_default_context(), self.sender.email.partition("@")[2]
        if self.scheme == "smtps":
            connection: smtplib.SMTP = smtplib.SMTP_SSL(
                self.host, self.port, own_name, timeout=SILENT_SECONDS, context=tls
            )
        else:
            connection = smtplib.SMTP(self.host, self.port, own_name, SILENT_SECONDS)
        try:
            if self.scheme == "smtp" and (self.user or self.host not in _THIS_MACHINE):
                connection.starttls(context=tls)
            if self.user:
                connection.login(self.user, self.password)
        except BaseException:
            connection.close()
            raise
        return connection


@dataclass(frozen=True)
class Letter:
    course: str
    url: str
    language: str
    """It comes first. The others follow, since nobody knows which a student reads."""

    def to(self, recipient: Recipient, sender: Recipient, token: str) -> str:
        link, name = personal_link(self.url, token), recipient.name or recipient.id
        words = say("home.letter", course=self.course, name=clean_name(name), link=link)
        languages = sorted(LANGUAGES, key=lambda each: each != self.language)
        message = MIMEText("\n\n---\n\n".join(words[each] for each in languages), "plain", "utf-8")
        subject = say("home.letter_subject", course=self.course)[self.language]
        message["Subject"] = _encoded(subject)
        message["From"], message["To"] = _mailbox(sender), _mailbox(recipient)
        message["Date"], message["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        message["Message-ID"] = make_msgid(domain=sender.email.partition("@")[2])
        return message.as_string()


def _encoded(words: str) -> str:
    """Always as encoded words, in which no comma, quote or line break has a meaning."""
    return Header(clean_name(words), "utf-8", header_name="Subject").encode()


def _mailbox(person: Recipient) -> str:
    name = person.name[:LONGEST_NAME]
    return f"{_encoded(name)}\n <{person.email}>" if name else person.email


@dataclass(eq=False)
class Mailing(threading.Thread):
    """One run through a list of students. Pages read its progress while it goes on."""

    course: Course
    server: MailServer
    letter: Letter
    recipients: list[Recipient]
    author: str
    replaces: bool

    def __post_init__(self) -> None:
        super().__init__(daemon=True)
        self._connection: smtplib.SMTP | None = None
        self._act, self.count, self.sent = 0, len(self.recipients), 0
        self.without_email = [each.id for each in self.recipients if not each.email]
        self.refused: list[str] = []
        self.problem: Text | None = None
        """Why it stopped early."""

    def run(self) -> None:
        try:
            self._mail_everyone()
        except OSError as error:
            self.problem = _in_words(error)
            log.error("Mailing stopped: %s", self.problem["en"])
        except Exception:
            self.problem = say("service.fault")
            log.exception("Mailing stopped")
        finally:
            self._hang_up()

    def _mail_everyone(self) -> None:
        database, invitations = self.course.database, self.course.invitations
        recipients = [each for each in self.recipients if each.email]
        ids, earlier = {each.id for each in recipients}, defaultdict(list)
        with database.transaction():
            identities = invitations.identities(ids)
        for link in invitations.of(ids) if self.replaces else ():
            earlier[link.id].append(link)
        summary = say("acts.remailed" if self.replaces else "acts.mailed", who=named(ids))
        for each in recipients:
            if self._act and database.act(self._act).is_undone:
                self.problem = say("home.mailing_undone")
                return
            if not self._send(each, token := new_secret()):
                self.refused.append(each.id)
                continue
            with database.transaction():
                if not self._act:
                    with database.acting(self.author, "link", "", summary) as self._act:
                        pass
                invitations.end(self._act, earlier[each.id])
                invitations.store(self._act, identities[each.id], token)
            self.sent += 1

    def _send(self, recipient: Recipient, token: str) -> bool:
        """Whether the server took it. Many close a connection after some number of letters."""
        sender, is_fresh = self.server.sender, self._connection is None
        self._connection = self._connection or self.server.connect()
        try:
            letter = self.letter.to(recipient, sender, token)
            self._connection.sendmail(sender.email, [recipient.email], letter)
        except OSError as error:
            if isinstance(error, smtplib.SMTPRecipientsRefused) and self._connection.sock:
                return False
            if is_fresh:
                raise
            self._hang_up()
            return self._send(recipient, token)
        return True

    def _hang_up(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(OSError), connection:
                pass


def _in_words(error: OSError) -> Text:
    """Never the server's own words, which may repeat the password or a link."""
    if isinstance(error, smtplib.SMTPAuthenticationError):
        return say("home.mail_login")
    if isinstance(error, ssl.SSLError | smtplib.SMTPNotSupportedError):
        return say("home.mail_tls")
    if isinstance(error, smtplib.SMTPResponseException):
        return say("home.mail_refused", code=error.smtp_code)
    return say("home.mail_unreachable")
