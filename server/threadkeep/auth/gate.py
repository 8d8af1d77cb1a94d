"""Who is calling, and whether there is room for them."""

import asyncio
import hmac
import inspect
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from threadkeep.agui.events import Json
from threadkeep.auth.budgets import Budgets, Visit
from threadkeep.auth.caller import Caller, EndUser
from threadkeep.auth.jwt import Verifier
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error, Reason, SetupError, invalid, too_many
from threadkeep.loading import load_object
from threadkeep.metrics import Metrics
from threadkeep.model.keys import check_id
from threadkeep.settings import Settings
from threadkeep.tracing import Tracer

logger = logging.getLogger(__name__)

USER_HEADER = "x-threadkeep-user"
_RESOLVER_SECONDS = 10
_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")


@dataclass(frozen=True)
class Request:
    """What the operator's resolver is given. Header names are in lower case."""

    headers: Mapping[str, str] = field(repr=False)


class Gate:
    def __init__(self, settings: Settings, metrics: Metrics, tracer: Tracer) -> None:
        if settings.auth and settings.authenticates:
            raise SetupError("--auth none contradicts the other options of authentication")
        self._settings, self._tracer = settings, tracer
        self._verifier = (
            Verifier(settings) if settings.jwt_secret or settings.jwt_jwks_url else None
        )
        resolver = settings.auth_resolver
        self._resolver = (
            load_object(resolver, "--auth-resolver") if isinstance(resolver, str) else resolver
        )
        self._budgets = Budgets(settings, metrics)
        self._viewers = 0
        self._viewers_by_user: Counter[tuple[str, str]] = Counter()
        metrics.viewers.set_function(lambda: self._viewers)

    async def admit(self, headers: Mapping[str, str]) -> Visit:
        """Let a request in by its head, before any of its body is read. Close what this gives."""
        return Visit(self._budgets, await self._authenticate(headers))

    async def _authenticate(self, headers: Mapping[str, str]) -> EndUser | None:
        """The end user whom a request's credential names, or None for a trusted caller."""
        if not self._settings.authenticates:
            return None
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if any(
            hmac.compare_digest(token.encode(), key.encode()) for key in self._settings.service_key
        ):
            return None
        try:
            if self._resolver and (user := await self._resolve(headers)):
                return user
        except Error:
            # A token that is not a valid JWT may be one that the resolver would have known.
            with suppress(Error):
                if token and self._verifier:
                    return self._from_claims(await self._verifier.claims(token))
            raise
        if token and self._verifier:
            return self._from_claims(await self._verifier.claims(token))
        problem = "is not valid" if token else "is missing. Send `Authorization: Bearer <token>`"
        raise Error(Reason.UNAUTHENTICATED, f"The credential {problem}.")

    def identify(
        self,
        user: EndUser | None,
        headers: Mapping[str, str],
        app: str = "",
        user_id: str = "",
        props: Json = None,
    ) -> Caller:
        """Who a request acts as. `props` are its `forwardedProps`."""
        app = app or _named(props, "appName")
        if user is None:
            app = app or self._settings.app
            user_id = user_id or _named(props, "userId") or _user_in(headers) or "anonymous"
        elif user_id not in ("", user.user_id):
            raise Error(Reason.FORBIDDEN, "user_id: the credential is another user's.")
        elif (app := app or next(iter(user.apps), "")) not in user.apps:
            raise Error(Reason.FORBIDDEN, f"The credential does not allow the app {app!r}.")
        names = (*_TRACE_HEADERS, *self._settings.forward_header)
        return Caller(
            check_id(app, "app"),
            check_id(user.user_id if user else user_id, "user_id"),
            Policy.of("end user" if user else "backend", self._settings.private_state),
            self._tracer.onward({name: headers[name] for name in names if name in headers}),
            expires_at=user.expires_at if user else None,
        )

    @contextmanager
    def viewing(self, caller: Caller) -> Iterator[None]:
        """Hold a place for one stream."""
        settings, user = self._settings, (caller.app, caller.user_id)
        if self._viewers >= settings.max_viewers:
            raise too_many("This instance", settings.max_viewers, "open streams")
        if (
            not caller.policy.is_trusted
            and self._viewers_by_user[user] >= settings.max_user_viewers
        ):
            raise too_many("The user", settings.max_user_viewers, "open streams")
        self._viewers += 1
        self._viewers_by_user[user] += 1
        try:
            yield
        finally:
            self._viewers -= 1
            self._viewers_by_user[user] -= 1
            if not self._viewers_by_user[user]:
                del self._viewers_by_user[user]

    async def _resolve(self, headers: Mapping[str, str]) -> EndUser | None:
        try:
            async with asyncio.timeout(_RESOLVER_SECONDS):
                found = self._resolver(Request(headers))
                if not (found := await found if inspect.isawaitable(found) else found):
                    return None
            app, user_id = found
            return EndUser(check_id(_as_id(user_id), "user_id"), [check_id(app, "app")])
        except Exception as error:
            # Only the kind of error, as its text may quote the credential.
            logger.warning("the resolver failed with %s", type(error).__name__)
            message = "The credential cannot be checked now. Try again."
            raise Error(Reason.RESOLVER_FAILED, message, retry_after="1") from None

    def _from_claims(self, claims: dict[str, Json]) -> EndUser:
        settings = self._settings
        user_id = _as_id(claims.get(settings.jwt_user_claim))
        apps = claims.get(settings.jwt_apps_claim, [settings.app])
        apps = [apps] if isinstance(apps, str) else apps
        has_apps = isinstance(apps, list) and all(isinstance(app, str) for app in apps)
        if not (isinstance(user_id, str) and user_id and has_apps):
            claim = settings.jwt_user_claim if has_apps else settings.jwt_apps_claim
            raise Error(Reason.UNAUTHENTICATED, f"The token has no usable {claim!r} claim.")
        return EndUser(
            user_id, sorted(apps, key=lambda app: app != settings.app), float(claims["exp"])
        )


def _user_in(headers: Mapping[str, str]) -> str:
    user_id = headers.get(USER_HEADER, "")
    # Clients disagree on how to encode anything else, which would split one user into several.
    if not user_id.isascii():
        raise invalid(USER_HEADER, "must be ASCII. Name other users in the request's body")
    return user_id


def _named(props: Json, name: str) -> str:
    value = props.get(name) if isinstance(props, dict) else None
    return "" if value in (None, "") else check_id(_as_id(value), f"forwardedProps.{name}")


def _as_id(value: Json) -> Json:
    return str(value) if type(value) is int else value
