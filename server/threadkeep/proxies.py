"""Which proxy an outgoing request takes, by `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.

aiohttp's `trust_env` would also send the passwords in ~/.netrc, and look all this up in a thread
for each request.
"""

import re
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL

from threadkeep.errors import SetupError
from threadkeep.settings import is_loopback


def proxy_for(url: URL) -> URL | None:
    """None for loopback, whatever is set: to a proxy, that would mean its own machine."""
    proxies, host = getproxies_environment(), url.host or ""
    exempt = re.split(r"[\s,]+", proxies.get("no", "").lower())
    if url.scheme not in proxies or is_loopback(host) or any(_covers(e, url) for e in exempt):
        return None
    given = proxies[url.scheme].strip()
    try:
        proxy = URL(given if "://" in given else f"http://{given}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise SetupError(f"{url.scheme.upper()}_PROXY: expected http://host:port")
    return proxy


def _covers(entry: str, url: URL) -> bool:
    """An entry is `*`, a network, or a host with its subdomains and perhaps a port."""
    try:
        return ip_address(url.host or "") in ip_network(entry, strict=False)
    except ValueError:
        names = f".{url.host_subcomponent}", f".{url.host_subcomponent}:{url.port}"
        suffix = f".{entry.lstrip('*.')}"
        return entry == "*" or (suffix != "." and any(name.endswith(suffix) for name in names))
