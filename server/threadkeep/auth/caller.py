"""Who is asking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from threadkeep.agui.events import Json
from threadkeep.auth.policy import Policy
from threadkeep.model.keys import ThreadKey, check_id, digest


@dataclass(frozen=True)
class EndUser:
    user_id: str
    # The first is the one for a request that names none.
    apps: Sequence[str]
    expires_at: float | None = None


@dataclass(frozen=True)
class Caller:
    app: str
    user_id: str
    policy: Policy
    # Those that go on to the agent.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # When the credential lapses, in seconds since the Unix epoch.
    expires_at: float | None = None

    @property
    def user_key(self) -> bytes:
        return digest(self.app, self.user_id)

    def key(self, thread_id: Json, field: str = "thread_id") -> ThreadKey:
        return ThreadKey.of(self.app, self.user_id, check_id(thread_id, field))
