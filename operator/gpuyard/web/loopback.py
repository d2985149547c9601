"""Tells a request that was made on this machine, or forwarded to this pod by the API server, from the rest.

The socket decides. A header can only take trust away, since whoever asks writes the headers.
"""

from ipaddress import ip_address

from aiohttp import web

# Not all of 127.0.0.0/8: Istio's sidecar delivers everyone's traffic from 127.0.0.6.
_OWN = ("127.0.0.1", "::1")
_RELAYED = ("forwarded", "via", "x-forwarded-", "x-real-ip", "x-envoy-", "l5d-")


def is_local(request: web.BaseRequest) -> bool:
    reached = request.get_extra_info("sockname")
    return (
        request.remote in _OWN
        and bool(reached and names_loopback(f"[{reached[0]}]"))
        # A web page whose DNS name was pointed at 127.0.0.1 still has the browser send that name.
        and names_loopback(request.headers.get("Host", ""))
        and not any(name.lower().startswith(_RELAYED) for name in request.headers)
    )


def names_loopback(authority: str) -> bool:
    """Whether HOST or HOST:PORT means this machine, whatever DNS says."""
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.lower() == "localhost"
