"""One instance: the core with both of its ports."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from threadkeep.api.grpc.server import serve_grpc
from threadkeep.api.http.server import serve_http
from threadkeep.errors import SetupError
from threadkeep.service import Service
from threadkeep.service.core import Core, open_core
from threadkeep.settings import Address, Settings, is_loopback


class Instance(NamedTuple):
    core: Core
    http: Address
    grpc: Address


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Instance]:
    """Serve until the block ends, and then drain."""
    for flag, address in (("--http", settings.http), ("--grpc", settings.grpc)):
        if settings.is_local and not is_loopback(address.host):
            raise SetupError(
                f"{flag} {address} is not loopback, and whoever reaches it could act as any user. "
                "Use --service-key, --jwt-secret, --jwt-jwks-url or --auth-resolver. "
                "If something in front of it authenticates, say so with --auth none."
            )
    _check_certificate(settings)
    async with (
        open_core(settings) as core,
        serve_http(service := Service(core)) as http,
        serve_grpc(service, http) as grpc,
    ):
        try:
            yield Instance(core, http, grpc)
        finally:
            await core.drain()


def _check_certificate(settings: Settings) -> None:
    if settings.tls_cert or settings.tls_key:
        if not (settings.tls_cert and settings.tls_key):
            raise SetupError("--tls-cert and --tls-key go together")
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise SetupError(f"--tls-cert, --tls-key: cannot load them: {error}") from None
