"""Connect to the scheduler, or say in one line why not."""

import logging
import warnings

from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from grader.cluster.address import TLS_OPTIONS, Tls
from grader.errors import InputError

SECONDS_TO_CONNECT = 10


def connect(address: str, tls: Tls) -> Client:
    # The run reports what goes wrong itself, once and without a traceback.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore", VersionMismatchWarning)
    try:
        return Client(
            address,
            security=_security(tls) if address.startswith("tls:") else False,
            timeout=SECONDS_TO_CONNECT,
            set_as_default=False,
            direct_to_workers=False,  # Workers are often out of this machine's reach.
        )
    except (OSError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        words = str(getattr(cause, "real_error", None) or cause) or "no answer"
        raise InputError(
            f"Cannot connect to {address} ({words}). Check that the scheduler runs there, "
            "and that both sides use tcp://, or tls:// with the same authority."
        ) from None


def _security(tls: Tls) -> Security:
    files = {"tls_ca_file": tls.ca_file, "tls_client_cert": tls.cert, "tls_client_key": tls.key}
    given = {name: str(path) for name, path in files.items() if path}
    security = Security(require_encryption=True, **given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise InputError(
            f"The TLS files cannot be used ({error}). Give {TLS_OPTIONS} as PEM files, "
            "with the key that belongs to the certificate."
        ) from None
    if context is None:
        raise InputError(f"A tls:// scheduler needs {TLS_OPTIONS}. See docs/cluster.md.")
    return security
