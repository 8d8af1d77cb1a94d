"""The `threadkeep` command."""

import asyncio
import dataclasses
import gc
import logging
import re
import resource
import signal
from typing import Any

import click
import uvloop

from threadkeep.errors import SetupError
from threadkeep.settings import Option, Settings, header


class _Parsed(click.ParamType[Any]):
    name = "value"

    def __init__(self, option: Option, *, is_header: bool) -> None:
        self._parse, self._is_header = option.parse, is_header

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)  # Without the value, which may be a secret.

    def split_envvar_value(self, rv: str) -> list[str]:
        separator = r"[\r\n]+" if self._is_header else r"[\s,]+"
        return [part for part in re.split(separator, rv) if part.strip()]


def _flag(field: dataclasses.Field[Any]) -> click.Option:
    option: Option = field.metadata[Option]
    name = field.name.replace("_", "-")
    shared: dict[str, Any] = {
        "envvar": f"THREADKEEP_{field.name.upper()}",
        "help": option.help,
        "show_default": True,
    }
    if option.default is not None:
        shared["default"] = option.default
    if isinstance(option.default, bool):
        return click.Option([f"--{name}/--no-{name}"], **shared)
    kind = _Parsed(option, is_header=option.parse is header)
    return click.Option([f"--{name}"], type=kind, multiple=option.repeats, **shared)


@click.group()
@click.version_option(package_name="threadkeep")
def main() -> None:
    """Durable conversations for any AG-UI agent."""


@main.command(params=[_flag(field) for field in dataclasses.fields(Settings)])
def serve(**options: Any) -> None:
    """Serve gRPC and HTTP. Each --some-flag is also read from THREADKEEP_SOME_FLAG."""
    settings = Settings(**options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("threadkeep").setLevel(settings.log_level.upper())
    _allow_many_connections()
    try:
        uvloop.run(_serve_until_signalled(settings))
    except SetupError as error:
        raise click.ClickException(str(error)) from None


async def _serve_until_signalled(settings: Settings) -> None:
    from threadkeep.serve import serve  # Most of a second, which --help need not wait for.

    stop = asyncio.Event()
    async with serve(settings) as instance:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        # Start-up's objects live for good. Scanning them would pause every run's tokens.
        gc.freeze()
        base = settings.base_path.rstrip("/")
        click.echo(
            f"Threadkeep is ready: http://{instance.http}{base}/ and gRPC at {instance.grpc}"
        )
        await stop.wait()


def _allow_many_connections() -> None:
    """A live run holds two sockets, and the usual limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # The most that macOS takes.
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
