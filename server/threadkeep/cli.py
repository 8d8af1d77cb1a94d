"""The `threadkeep` command."""

import asyncio
import dataclasses
import gc
import re
import resource
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import click
import uvloop

from threadkeep import logs
from threadkeep.errors import Error, SetupError
from threadkeep.limits import MIB
from threadkeep.settings import Option, Settings, header, prose
from threadkeep.sidecar.settings import SidecarSettings


class _Parsed(click.ParamType[Any]):
    name = "value"

    def __init__(self, option: Option) -> None:
        self._parse = option.parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)  # Without the value, which may be a secret.

    def split_envvar_value(self, rv: str) -> list[str]:
        if self._parse is prose:
            return [rv]
        separator = r"[\r\n]+" if self._parse is header else r"[\s,]+"
        return [part for part in re.split(separator, rv) if part.strip()]


def _flag(field: dataclasses.Field[Any], prefix: str = "THREADKEEP") -> click.Option:
    option: Option = field.metadata[Option]
    name = field.name.replace("_", "-")
    shared: dict[str, Any] = {
        "envvar": f"{prefix}_{field.name.upper()}",
        "help": option.help,
        "show_default": True,
    }
    if option.default is not None:
        shared["default"] = option.default
    if isinstance(option.default, bool):
        return click.Option([f"--{name}/--no-{name}"], **shared)
    return click.Option([f"--{name}"], type=_Parsed(option), multiple=option.repeats, **shared)


class _Commands(click.Group):
    """Those that talk to a server need libraries which a server itself need not wait for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from threadkeep.console import COMMANDS

        return [*self.commands, *map(str, COMMANDS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        from threadkeep.console import COMMANDS

        return COMMANDS.get(cmd_name)


@click.group(cls=_Commands)
@click.version_option(package_name="threadkeep")
def main() -> None:
    """Durable conversations for any AG-UI agent."""


def _flags(*prefixes: str) -> list[click.Parameter]:
    fields = dataclasses.fields(Settings)
    return [_flag(field) for field in fields if field.name.startswith(prefixes)]


@main.command(params=_flags(""))
def serve(**options: Any) -> None:
    """Serve gRPC and HTTP. Each --some-flag is also read from THREADKEEP_SOME_FLAG."""
    _allow_many_connections()
    _run(_serve_until_signalled, Settings(**options))


@main.command(params=_flags("data", "log_"))
def migrate(**options: Any) -> None:
    """Create or update the tables, for servers that run with --no-migrate."""
    _run(_migrate, Settings(**options))


@main.command(params=[_flag(f, "THREADKEEP_SIDECAR") for f in dataclasses.fields(SidecarSettings)])
def sidecar(**options: Any) -> None:
    """Hold an agent's connections, so that its runs outlive any instance of the server.

    Each --some-flag is also read from THREADKEEP_SIDECAR_SOME_FLAG.
    """
    _allow_many_connections()
    _run(_relay_until_signalled, SidecarSettings(**options))


def _run[S: Settings | SidecarSettings](
    command: Callable[[S], Coroutine[Any, Any, None]], settings: S
) -> None:
    logs.configure(settings.log_level, as_json=settings.log_format == "json")
    try:
        uvloop.run(command(settings))
    except (SetupError, Error) as error:
        raise click.ClickException(str(error)) from None


async def _migrate(settings: Settings) -> None:
    from threadkeep.service.core import open_database

    async with open_database(settings) as database:
        click.echo(f"The database {database} is up to date.")


async def _serve_until_signalled(settings: Settings) -> None:
    from threadkeep.serve import serve  # Most of a second, which --help need not wait for.

    async with serve(settings) as instance:
        stop = _on_signals(again=instance.core.end_grace)
        # Start-up's objects live for good. Scanning them would pause every run's tokens.
        gc.freeze()
        gc.set_threshold(20_000)  # Runs leave no cycles, so there is little to collect.
        _keep_freed_memory()
        scheme, base = "https" if settings.tls_cert else "http", settings.base_path.rstrip("/")
        click.echo(
            f"Threadkeep is ready: {scheme}://{instance.http}{base}/ and gRPC at {instance.grpc}"
        )
        await stop.wait()


async def _relay_until_signalled(settings: SidecarSettings) -> None:
    from threadkeep.sidecar.server import serve_sidecar

    async with serve_sidecar(settings) as sidecar:
        stop = _on_signals(again=sidecar.runs.give_up_all)
        gc.freeze()
        click.echo(f"The sidecar is ready: http://{sidecar.address}/")
        await stop.wait()


def _on_signals(again: Callable[[], None]) -> asyncio.Event:
    """The first signal to stop sets the event, and any other calls `again`."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: again() if stop.is_set() else stop.set()
        )
    return stop


def _keep_freed_memory() -> None:
    """glibc gives large blocks back at once, and each long history would fault them in again.

    It raises its threshold for that to the largest block that has been freed.
    """
    bytes(16 * MIB)


def _allow_many_connections() -> None:
    """A live run holds two sockets, and the usual limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # The most that macOS takes.
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
