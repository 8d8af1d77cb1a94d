"""Which agent answers for which app."""

import re
from collections.abc import Iterable

from yarl import URL

from threadkeep.agents import Agent, ai_sdk, bare_model, demo
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.local import AgentFunction, LocalAgent
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.translated import TranslatedAgent
from threadkeep.errors import Error, Reason, SetupError
from threadkeep.loading import IMPORT_PATH, load_object
from threadkeep.settings import Header, Settings

_NAMED = re.compile(r"([^=:/]+)=(.+)")
# A prompt is prose, which may have an equals sign of its own.
_NAMED_PROMPT = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
_AI_SDK = "ai-sdk:"


class Agents:
    """A target is `app=TARGET`, or has no name and then answers for all other apps."""

    def __init__(self, settings: Settings) -> None:
        models = _by_app(settings.model, "--model")
        targets = _by_app(settings.agent or ([] if models else [demo.agent]), "--agent")
        prompts = _by_app(settings.system_prompt, "--system-prompt", _NAMED_PROMPT)
        headers = [Header(*header) for header in settings.agent_header]
        for app in models.keys() & targets.keys():
            raise SetupError(f"--model and --agent are both for {_which(app)}")
        self.named = [app for app in (*targets, *models) if app is not None]

        # An app with a header or a prompt of its own needs its own copy of what serves all.
        for app in {*(each.app for each in headers), *prompts} - {None, *self.named}:
            for shared in (each for each in (models, targets) if None in each):
                shared[app] = shared[None]
        if {each.app for each in headers} - {None, *models, *targets}:
            # Without the app's name: if the header is mistyped, that could be its secret.
            raise SetupError("--agent-header: one names an app that no --agent serves")
        for app in prompts.keys() - models.keys():
            if app or not models:
                raise SetupError(f"--system-prompt: there is no --model for {app or 'it'}")

        pacer = Pacer()
        self._agents = {
            app: _agent(target, _headers_for((None, app), headers), pacer)
            for app, target in targets.items()
        }
        for app, name in models.items():
            prompt = prompts.get(app, prompts.get(None, ""))
            # Where there are agents, a header for all apps is taken to be their secret.
            whose = ([app] if app else []) if targets else [None, app]
            self._agents[app] = bare_model.agent(name, prompt, _headers_for(whose, headers), pacer)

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


def is_ai_sdk_route(settings: Settings, app: str) -> bool:
    targets = _by_app(settings.agent, "--agent")
    has_model = app in _by_app(settings.model, "--model")
    target = None if has_model else targets.get(app, targets.get(None))
    return isinstance(target, str) and target.startswith(_AI_SDK)


def _by_app[T](
    values: Iterable[str | T], flag: str, pattern: re.Pattern[str] = _NAMED
) -> dict[str | None, str | T]:
    found: dict[str | None, str | T] = {}
    for value in values:
        named = pattern.fullmatch(value) if isinstance(value, str) else None
        if (app := named[1] if named else None) in found:
            raise SetupError(f"{flag}: there are two for {_which(app)}")
        found[app] = named[2] if named else value
    return found


def _which(app: str | None) -> str:
    return f"the app {app!r}" if app else "all apps; name each, as in app=TARGET"


def _headers_for(apps: Iterable[str | None], headers: list[Header]) -> dict[str, str]:
    """A later app's header replaces an earlier one of that name."""
    return {h.name.lower(): h.value for whose in apps for h in headers if h.app == whose}


def _agent(target: str | AgentFunction, headers: dict[str, str], pacer: Pacer) -> Agent | None:
    if not isinstance(target, str):
        return LocalAgent(target)
    if target.lower() == "none":
        return None
    if target.startswith(_AI_SDK):
        route = HttpAgent(_url(target.removeprefix(_AI_SDK)), headers, pacer)
        return TranslatedAgent(route, ai_sdk.Exchange)
    if IMPORT_PATH.fullmatch(target):
        function: AgentFunction = load_object(target, "--agent")
        if not callable(function):
            raise SetupError(f"--agent: {target} is not an async generator function")
        return LocalAgent(function)
    return HttpAgent(_url(target), headers, pacer)


def _url(target: str) -> URL:
    try:
        url = URL(target)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError("--agent: expected http://host:port/path, module:attribute or none")
    return url
