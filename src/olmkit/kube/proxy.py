"""Which proxy, if any, leads to an API server. The rules are Go's, and so kubectl's."""

import os
from ipaddress import ip_address, ip_network

from yarl import URL

from olmkit.errors import InputError


def proxy_for(server: URL, proxy_url: str | None) -> URL | None:
    """The cluster's `proxy-url`, else the environment's proxy."""
    if not proxy_url and not is_loopback(server):
        exemptions = _setting("no_proxy").lower().split(",")
        if not any(_exempts(entry.strip(), server) for entry in exemptions):
            proxy_url = _setting(f"{server.scheme}_proxy")
    if not proxy_url:
        return None
    try:
        proxy = URL(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    except ValueError:
        raise InputError("the address of the cluster's proxy is not a URL") from None
    if proxy.scheme not in ("http", "https"):
        raise InputError(
            f"{proxy.scheme} proxies are not supported; use an HTTP proxy or `kubectl proxy`"
        )
    return proxy


def is_loopback(server: URL) -> bool:
    return server.host == "localhost" or any(_within(net, server) for net in ("127.0.0.0/8", "::1"))


def _setting(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, server: URL) -> bool:
    """NO_PROXY lists networks, and domains with or without a port. `.a.b` leaves out `a.b`."""
    if entry == "*" or _within(entry, server):
        return True
    domain = entry.removesuffix(f":{server.port}").removeprefix("*").strip("[]")
    host = server.host or ""
    return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))


def _within(network: str, server: URL) -> bool:
    try:
        return ip_address(server.host or "") in ip_network(network, strict=False)
    except ValueError:
        return False
