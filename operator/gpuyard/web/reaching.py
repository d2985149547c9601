"""How a command reaches the operator's port: at a URL that its user gave, or wherever the Lease says.

The kubeconfig's credentials go to the API server alone. It checks them, and forwards to the pod's loopback.
"""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, Self
from urllib.parse import urlsplit

import aiohttp

from gpuyard.api import names
from gpuyard.kube import ApiError, Client, KubeError, Object, resources
from gpuyard.kube.tunnel import PodPort, Tunnel

TOKEN_VARIABLE = "GPUYARD_OPERATOR_TOKEN"
PATIENCE = 30
_TIMEOUT = aiohttp.ClientTimeout(total=PATIENCE, sock_connect=5)
_ADDRESS = re.compile(r"([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}")


class Unreached(KubeError):
    """The question did not get as far as the operator's routes."""


class Denied(Unreached):
    """The operator, or what stands before it, refuses this caller."""


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes
    source: str
    """Who gave it, fit to show."""


@dataclass(frozen=True, slots=True)
class Whereabouts:
    pod: str
    """Empty if the leader runs outside the cluster."""
    address: str

    @classmethod
    def of(cls, lease: Object) -> Self:
        about = lease.get("metadata", {}).get("annotations", {})
        return cls(about.get(names.POD_ANNOTATION, ""), about.get(names.ADDRESS_ANNOTATION, ""))


def is_address(text: str) -> bool:
    """Whether it is HOST:PORT and no more."""
    return bool(_ADDRESS.fullmatch(text))


class Way(Protocol):
    async def get(self, path: str, headers: Mapping[str, str] | None = None) -> Answer:
        """`path` may have a query. Raises KubeError if the operator is not reached, or refuses."""


@contextlib.asynccontextmanager
async def to_url(url: str) -> AsyncIterator[Way]:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise Unreached(f"{TOKEN_VARIABLE} must hold a token alone, as `kubectl create token` prints it")
    if token and "@" in url:
        raise Unreached(f"give either a password in --operator-url or {TOKEN_VARIABLE}, not both")
    async with aiohttp.ClientSession(
        timeout=_TIMEOUT, headers={"Authorization": f"Bearer {token}"} if token else None
    ) as session:
        yield _Direct(session, url, f"leave out --operator-url, or put a token in {TOKEN_VARIABLE}")


@contextlib.asynccontextmanager
async def to_leader(kube: Client, known: Whereabouts | None = None) -> AsyncIterator[Way]:
    """After a failure it reads the Lease again, so it follows a change of leader."""
    tunnel = Tunnel(kube)
    async with (
        tunnel.open(),
        aiohttp.ClientSession(timeout=_TIMEOUT, connector=tunnel.connector()) as tunnelled,
        aiohttp.ClientSession(timeout=_TIMEOUT) as direct,
    ):
        yield _ToLeader(kube, tunnel, tunnelled, direct, known)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Adds to a refusal by the API server which role would help."""
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
        raise Denied(f"{error}; ask for the Role gpuyard-observer in {names.SYSTEM_NAMESPACE}") from None


@dataclass(frozen=True, slots=True)
class _Direct:
    session: aiohttp.ClientSession
    url: str
    if_denied: str

    async def get(self, path: str, headers: Mapping[str, str] | None = None) -> Answer:
        url = self.url.rstrip("/") if "://" in self.url else f"http://{self.url.rstrip('/')}"
        try:
            parts = urlsplit(url)
            shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            answer = await _get(self.session, url + path, headers, shown)
        except (ValueError, aiohttp.NonHttpUrlClientError):
            raise Unreached("the operator's URL must be like http://127.0.0.1:8080") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unreached(f"cannot reach the operator at {shown} ({_cause(error)})") from None
        if answer.status in (401, 403, 429):
            plain = answer.headers.get("Content-Type", "").startswith("text/plain")
            why = answer.body[:400].decode(errors="replace").strip() if plain else "refused"
            raise Denied(f"{shown} says: {why} (HTTP {answer.status}); {self.if_denied}")
        return answer


@dataclass(slots=True)
class _ToLeader:
    kube: Client
    tunnel: Tunnel
    tunnelled: aiohttp.ClientSession
    direct: aiohttp.ClientSession
    known: Whereabouts | None

    async def get(self, path: str, headers: Mapping[str, str] | None = None) -> Answer:
        leader = self.known = self.known or await self._find()
        try:
            if not is_address(leader.address):
                raise Unreached(f"the Lease gives {leader.address!r} as the operator's HOST:PORT")
            if leader.pod:
                return await self._in_pod(leader, path, headers)
            advice = f"give that address as --operator-url, and a token in {TOKEN_VARIABLE}"
            return await _Direct(self.direct, leader.address, advice).get(path, headers)
        except KubeError:
            self.known = None
            raise

    async def _find(self) -> Whereabouts:
        lease = await self.kube.find(resources.LEASES, names.LEASE, names.SYSTEM_NAMESPACE) or {}
        leader = Whereabouts.of(lease)
        if not (leader.address and lease.get("spec", {}).get("holderIdentity")):
            raise Unreached(f"no operator is running in the cluster at {self.kube.config.server}")
        return leader

    async def _in_pod(self, leader: Whereabouts, path: str, headers: Mapping[str, str] | None) -> Answer:
        port = int(leader.address.rpartition(":")[2])
        self.tunnel.target = PodPort(names.SYSTEM_NAMESPACE, leader.pod, port)
        try:
            return await _get(self.tunnelled, self.tunnel.url + path, headers, f"pod {leader.pod}")
        except (aiohttp.ClientError, OSError) as error:
            trouble = self.tunnel.trouble
            if isinstance(trouble, ApiError) and trouble.status in (401, 403):
                raise trouble from None
            cause = trouble or _cause(error)
            raise Unreached(f"cannot reach the operator's pod {leader.pod} ({cause})") from None


async def _get(
    session: aiohttp.ClientSession, url: str, headers: Mapping[str, str] | None, source: str
) -> Answer:
    async with session.get(url, headers=headers, allow_redirects=False) as reply:
        return Answer(reply.status, reply.headers, await reply.read(), source)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or type(error).__name__
