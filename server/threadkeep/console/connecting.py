"""The options by which every command finds its server."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
import grpc

from threadkeep.client import Client, Denied, ThreadkeepError, Unavailable
from threadkeep.console.output import printable

_PATIENCE_SECONDS = 30
_CONNECT_SECONDS = 3

_OPTIONS = [
    click.option(
        "--server",
        default="127.0.0.1:50051",
        show_default=True,
        envvar="THREADKEEP_SERVER",
        help="The server's gRPC address.",
    ),
    click.option("--token", default="", envvar="THREADKEEP_TOKEN", help="A service key or a JWT."),
    click.option("--tls", is_flag=True, envvar="THREADKEEP_TLS", help="Use TLS."),
    click.option(
        "--ca",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar="THREADKEEP_CA",
        help="The certificates that vouch for the server's. Implies --tls.",
    ),
    click.option("--app", default="", help="The app, if not the server's default."),
    click.option("--user", default="", help="The user to act for."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts."),
]


@dataclass(frozen=True)
class Session:
    client: Client
    app: str
    user: str
    as_json: bool


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass the command a `Session` in place of them."""

    @wraps(command)
    def run(
        server: str,
        token: str,
        tls: bool,
        ca: Path | None,
        app: str,
        user: str,
        as_json: bool,
        **rest: Any,
    ) -> None:
        target = re.sub(r"^(https?|grpcs?)://", "", server.strip()).rstrip("/")
        is_secure = tls or ca or server.startswith(("https:", "grpcs:"))
        credentials = (
            grpc.ssl_channel_credentials(ca.read_bytes() if ca else None) if is_secure else None
        )
        options: dict[str, Any] = {
            "token": token.strip(),
            "app": app,
            "user_id": user,
            "tls": credentials,
        }
        try:
            with Client(target, timeout=_CONNECT_SECONDS, **options) as impatient:
                _check(impatient)
            with Client(target, timeout=_PATIENCE_SECONDS, **options) as client:
                command(Session(client, app, user, as_json), **rest)
        except ThreadkeepError as error:
            raise click.ClickException(_explained(error, target)) from None

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


def _check(client: Client) -> None:
    """A wrong address is told at once, where a command that is under way would keep trying."""
    next(client.threads(page_size=1), None)


def _explained(error: ThreadkeepError, target: str) -> str:
    if isinstance(error, Unavailable) and not error.reason:
        return f"No server answers gRPC at {target}. Check --server, and whether it needs --tls."
    advice = " Pass one with --token, or in THREADKEEP_TOKEN." * (
        isinstance(error, Denied) and error.reason == "UNAUTHENTICATED"
    )
    return printable(str(error)) + advice
