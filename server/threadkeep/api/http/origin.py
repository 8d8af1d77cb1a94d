"""Where a caller reaches the HTTP routes."""

from starlette.datastructures import Headers
from starlette.types import Scope

from threadkeep.settings import Settings


def base_url(scope: Scope, settings: Settings) -> str:
    """`--public-url`, or else the request's own. A caller who lies misleads only itself."""
    if settings.public_url:
        return settings.public_url
    headers = Headers(scope=scope)
    is_secure = headers.get("x-forwarded-proto", scope["scheme"]).startswith("https")
    path = scope.get("root_path", "") + settings.base_path.rstrip("/")
    return f"{'https' if is_secure else 'http'}://{headers.get('host', settings.http)}{path}"
