"""Finds the leader by its Lease, and asks its port. No other check knows how that is reached."""

import asyncio
import time
from dataclasses import dataclass
from typing import Self

import aiohttp

from gpuyard.api import names
from gpuyard.controller.lease import LASTS
from gpuyard.doctor.findings import missing_right
from gpuyard.intake.lenient import mapping
from gpuyard.kube import ApiError, Client, KubeError, Object, resources

_PATIENCE = aiohttp.ClientTimeout(total=30, connect=5)
_PROXY_FAILED = "error trying to reach service"


class NoLeader(KubeError):
    """Nobody keeps the Lease."""


@dataclass(frozen=True, slots=True)
class Port:
    kube: Client
    holder: str
    pod: str
    """Empty if the leader runs outside the cluster."""
    address: str
    url: str | None
    """The caller's own way to it."""

    @classmethod
    async def find(cls, kube: Client, url: str | None) -> Self:
        lease = await _renewed_lease(kube)
        about = mapping(lease, "metadata", "annotations")
        pod, address = (about.get(key, "") for key in (names.POD_ANNOTATION, names.ADDRESS_ANNOTATION))
        return cls(kube, lease["spec"]["holderIdentity"], pod, address, url)

    async def get(self, path: str) -> tuple[int, str]:
        """The leader's own status code and text. Raises KubeError if the question does not reach it."""
        return await (self._through_proxy(path) if self.pod and not self.url else self._directly(path))

    async def _through_proxy(self, path: str) -> tuple[int, str]:
        number = self.address.rpartition(":")[2]
        proxy = resources.PODS.path(f"{self.pod}:{number}", names.SYSTEM_NAMESPACE, "proxy")
        try:
            lines = [line async for line in self.kube.lines(proxy + path, timeout=_PATIENCE.total)]
        except ApiError as error:
            if missing_right(error):
                raise
            if error.status == 503 and not error.message.startswith(_PROXY_FAILED):
                return error.status, error.message
            raise KubeError(
                f"the API server can't reach the pod {self.pod} ({error.message}); add its addresses to the "
                f"NetworkPolicy, or forward the pod's port {number} and give --operator-url"
            ) from None
        return 200, b"\n".join(lines).decode(errors="replace")

    async def _directly(self, path: str) -> tuple[int, str]:
        url = (self.url or self.address).rstrip("/")
        try:
            async with (
                aiohttp.ClientSession(timeout=_PATIENCE) as session,
                session.get(
                    (url if "://" in url else f"http://{url}") + path, allow_redirects=False
                ) as reply,
            ):
                if reply.status not in (200, 503):
                    raise ValueError(f"HTTP {reply.status}")
                if reply.status == 503 and reply.content_type == "application/json":
                    return reply.status, ApiError.from_reply(reply.status, "", await reply.read()).message
                return reply.status, (await reply.text(errors="replace")).strip()
        except (aiohttp.ClientError, OSError, ValueError):
            shown = url.rpartition("@")[2]
            raise KubeError(f"no operator answers at {shown}; give its URL as --operator-url") from None


async def _renewed_lease(kube: Client) -> Object:
    """A crashed leader leaves its name behind, and clocks may differ, so only a renewal counts."""
    first, deadline = None, time.monotonic() + LASTS
    while True:
        lease = await kube.find(resources.LEASES, names.LEASE, names.SYSTEM_NAMESPACE) or {}
        spec = mapping(lease, "spec")
        if not spec.get("holderIdentity"):
            raise NoLeader("no operator leads")
        if spec != (first := first or spec):
            return lease
        if time.monotonic() > deadline:
            raise NoLeader(f"no operator leads: {spec['holderIdentity']} has stopped renewing the Lease")
        await asyncio.sleep(0.25)
