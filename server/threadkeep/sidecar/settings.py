"""The sidecar's options."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from threadkeep.settings import (
    Address,
    address,
    count,
    duration,
    one_of,
    option,
    positive,
    public_url,
    repeated,
)


def _agent_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("expected http://host:port/path")
    return text


@dataclass(frozen=True, kw_only=True, repr=False)  # The agent's URL may hold a password.
class SidecarSettings:
    agent: str | None = option("The agent's AG-UI URL. It is required.", None, _agent_url)
    listen: Address = option("Where the server reaches this sidecar.", "127.0.0.1:8002", address)
    server: Sequence[Address] = repeated(
        "The gRPC address of an instance, or of a load balancer. One is required.", address
    )
    server_tls: bool = option("Use TLS to --server, and check its certificate.", False)
    server_ca: Path | None = option(
        "The certificates that vouch for the server's, in place of the usual ones. Implies TLS.",
        None,
        Path,
    )
    advertise: str | None = option(
        "A URL that reaches this very sidecar, if it shares its URL with others.", None, public_url
    )
    reattach_timeout: float = option(
        "How long a run goes on while no instance answers.", "60s", positive(duration)
    )
    max_runs: int = option("The most runs that it holds.", "5000", positive(count))
    log_format: str = option("text, or json for one object a line.", "text", one_of("text", "json"))
    log_level: str = option(
        "debug, info, warning or error.", "info", one_of("debug", "info", "warning", "error")
    )
