"""Which agent answers for which app."""

import re
from collections.abc import Sequence

from yarl import URL

from threadkeep.agents import Agent, demo
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.local import AgentFunction, LocalAgent
from threadkeep.agents.pacing import Pacer
from threadkeep.errors import Error, Reason, SetupError
from threadkeep.loading import IMPORT_PATH, load_object
from threadkeep.settings import Header

_NAMED = re.compile(r"([^=:/]+)=(.+)")


class Agents:
    """A target is `app=TARGET`, or has no name and then answers for all other apps."""

    def __init__(
        self, targets: Sequence[str | AgentFunction], headers: Sequence[Header | tuple[str, str]]
    ) -> None:
        loaded: dict[str | None, URL | AgentFunction | None] = {}
        for target in targets or [demo.agent]:
            named = _NAMED.fullmatch(target) if isinstance(target, str) else None
            app, target = named.groups() if named else (None, target)
            if app in loaded:
                which = f"the app {app!r}" if app else "all apps; name each, as in app=TARGET"
                raise SetupError(f"--agent: there are two for {which}")
            loaded[app] = _load(target) if isinstance(target, str) else target
        self.named = [app for app in loaded if app is not None]
        pacer, given = Pacer(), [Header(*header) for header in headers]
        for app in {header.app for header in given} - loaded.keys() - {None}:
            if None not in loaded:
                # Without the app's name: if the header is mistyped, that could be its secret.
                raise SetupError("--agent-header: one names an app that no --agent serves")
            loaded[app] = loaded[None]
        self._agents: dict[str | None, Agent | None] = {
            app: HttpAgent(target, _headers_for(app, given), pacer)
            if isinstance(target, URL)
            else target and LocalAgent(target)
            for app, target in loaded.items()
        }

    def find(self, app: str) -> Agent | None:
        """None for an app whose runs are all recorded. Raises for one that is not served."""
        if not self.serves(app):
            advice = f"If it needs none, start the server with --agent {app}=none."
            raise Error(
                Reason.APP_NOT_FOUND, f"No agent is configured for the app {app!r}. {advice}"
            )
        return self._agents[app if app in self._agents else None]

    def get(self, app: str) -> Agent:
        if agent := self.find(app):
            return agent
        message = f"The app {app!r} has no agent to call. A backend starts its runs with RecordRun."
        raise Error(Reason.NO_AGENT, message)

    def serves(self, app: str) -> bool:
        return app in self._agents or None in self._agents

    async def close(self) -> None:
        for agent in filter(None, self._agents.values()):
            await agent.close()


def _headers_for(app: str | None, headers: list[Header]) -> dict[str, str]:
    """An app's own header replaces one of that name for all apps."""
    return {h.name.lower(): h.value for whose in (None, app) for h in headers if h.app == whose}


def _load(target: str) -> URL | AgentFunction | None:
    if target.lower() == "none":
        return None
    if IMPORT_PATH.fullmatch(target):
        function: AgentFunction = load_object(target, "--agent")
        if not callable(function):
            raise SetupError(f"--agent: {target} is not an async generator function")
        return function
    try:
        url = URL(target)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError("--agent: expected http://host:port/path, module:attribute or none")
    return url
