"""Where the scheduler is, and whether hidden tests and students' work may travel there."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from grader.errors import InputError

TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


@dataclass(frozen=True)
class Tls:
    """What is left out comes from Dask's own configuration."""

    ca_file: Path | None = None
    cert: Path | None = None
    key: Path | None = None


def scheduler_address(given: str, tls: Tls) -> str:
    """The address written out in full. It is judged by its text: no name is looked up."""
    has_files = tls != Tls()
    try:
        scheme, host, port = _parts(given.strip(), "tls" if has_files else "tcp")
    except ValueError:
        raise InputError(
            f"{given!r} is no scheduler's address. Write tls://HOST:PORT, or tcp://127.0.0.1:PORT."
        ) from None
    address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    if not is_private(address):
        raise InputError(
            f"{address} is not on loopback, so hidden tests and students' work would cross the "
            f"network unencrypted. Use a TLS scheduler: tls://HOST:PORT with {TLS_OPTIONS}."
        )
    if has_files and scheme != "tls":
        raise InputError(f"{address} would not use the TLS files. Write tls:// in front.")
    return address


def is_private(address: str) -> bool:
    """Whether what is sent there is encrypted, or stays on the machine."""
    try:
        scheme, host, _ = _parts(address, "tcp")
        return scheme == "tls" or host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _parts(address: str, usual_scheme: str) -> tuple[str, str, int]:
    url = urlsplit(address if "://" in address else f"{usual_scheme}://{address}")
    extras = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
    if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port or extras:
        raise ValueError(address)
    return url.scheme, url.hostname, url.port
