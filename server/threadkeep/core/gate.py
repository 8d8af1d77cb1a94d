"""Who is calling."""

from collections.abc import Mapping

from threadkeep.agui.events import Json
from threadkeep.core.request import Caller, check_id
from threadkeep.errors import invalid
from threadkeep.settings import Settings

USER_HEADER = "x-threadkeep-user"


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def admit(
        self, headers: Mapping[str, str], app: str = "", user_id: str = "", props: Json = None
    ) -> Caller:
        """`headers` have lower-case names, and `props` are the request's `forwardedProps`."""
        app = app or _named(props, "appName") or self._settings.app
        user_id = user_id or _named(props, "userId") or _user_in(headers) or "anonymous"
        forwarded = {
            name: headers[name] for name in self._settings.forward_header if name in headers
        }
        return Caller(check_id(app, "app"), check_id(user_id, "user_id"), forwarded)


def _user_in(headers: Mapping[str, str]) -> str:
    user_id = headers.get(USER_HEADER, "")
    # Clients disagree on how to encode anything else, which would split one user into several.
    if not user_id.isascii():
        raise invalid(USER_HEADER, "must be ASCII. Name other users in the request's body")
    return user_id


def _named(props: Json, name: str) -> str:
    value = props.get(name) if isinstance(props, dict) else None
    if value in (None, ""):
        return ""
    return check_id(str(value) if type(value) is int else value, f"forwardedProps.{name}")
