"""Which certificates of a database server are accepted."""

import re
import ssl
from pathlib import Path

from cryptography import x509

from threadkeep.errors import SetupError

_SELF_MADE = re.compile(r"CN=MySQL_Server_.*Auto_Generated_(CA|Server)_Certificate")


def trusting(authorities: Path | None) -> ssl.SSLContext:
    """Trust the certificates in a file, or else the system's."""
    try:
        context = ssl.create_default_context(cafile=authorities)
        given = x509.load_pem_x509_certificates(authorities.read_bytes()) if authorities else []
    except (OSError, ValueError) as error:
        raise SetupError(f"--database-ca: cannot load it: {error}") from None
    if given and all(_SELF_MADE.fullmatch(each.subject.rfc4514_string()) for each in given):
        # They name no host, and need not: MySQL makes them for one server, with keys of their own.
        context.check_hostname = False
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
