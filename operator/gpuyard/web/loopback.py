"""Tells a request that was made on this machine, or forwarded to this pod by the API server, from the rest.

The socket decides. A header can only take trust away, since whoever asks writes the headers.
"""

import sys
from ipaddress import ip_address
from pathlib import Path
from weakref import WeakKeyDictionary

from aiohttp import web

# Not all of 127.0.0.0/8: Istio's sidecar delivers everyone's traffic from 127.0.0.6.
_OWN = ("127.0.0.1", "::1")
_RELAYED = ("forwarded", "via", "x-forwarded-", "x-real-ip", "x-envoy-", "l5d-")
_users: WeakKeyDictionary[object, int | None] = WeakKeyDictionary()


def is_local(request: web.BaseRequest) -> bool:
    reached = request.get_extra_info("sockname")
    return (
        request.remote in _OWN
        and bool(reached and names_loopback(f"[{reached[0]}]"))
        # A web page whose DNS name was pointed at 127.0.0.1 still has the browser send that name.
        and names_loopback(request.headers.get("Host", ""))
        and not any(name.lower().startswith(_RELAYED) for name in request.headers)
    )


def peer_user(request: web.BaseRequest) -> int | None:
    """Who owns the other end of a local connection. It is looked up once, since that can take 8 ms."""
    if request.transport not in _users:
        _users[request.transport] = _listed_user(request)
    return _users[request.transport]


def _listed_user(request: web.BaseRequest) -> int | None:
    """By Linux's table of sockets."""
    ends = [_as_listed(*request.get_extra_info(end)[:2]) for end in ("peername", "sockname")]
    table = Path("/proc/net/tcp6" if ":" in (request.remote or "") else "/proc/net/tcp")
    rows = (row.split() for row in table.read_text().splitlines())
    # A socket that was closed has no inode, and is listed as root's.
    return next((int(row[7]) for row in rows if row[1:3] == ends and row[9] != "0"), None)


def _as_listed(host: str, port: int) -> str:
    packed = ip_address(host).packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def names_loopback(authority: str) -> bool:
    """Whether HOST or HOST:PORT means this machine, whatever DNS says."""
    host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.lower() == "localhost"
