"""The proxy that the environment names for a server, by Go's rules."""

import contextlib
import urllib.parse
import urllib.request
from ipaddress import ip_address, ip_network


def proxy_for(server: str) -> str | None:
    url = urllib.parse.urlsplit(server)
    if url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc):
        return None
    proxies = urllib.request.getproxies()
    for exempt in proxies.get("no", "").split(","):  # Go also takes subnets there
        with contextlib.suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(exempt.strip(), strict=False):
                return None
    return proxies.get(url.scheme)
