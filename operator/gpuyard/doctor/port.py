"""Finds the leader by its Lease, and asks its port. No other check knows how that is reached."""

import asyncio
import time
from dataclasses import dataclass
from typing import Self

from gpuyard.api import names
from gpuyard.intake.lenient import mapping
from gpuyard.kube import ApiError, Client, KubeError, Object, resources
from gpuyard.web.reaching import Denied, Unreached, Whereabouts, to_leader, to_url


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
        leader = Whereabouts.of(lease)
        return cls(kube, lease["spec"]["holderIdentity"], leader.pod, leader.address, url)

    async def get(self, path: str) -> tuple[int, str]:
        """The leader's own status code and text. Raises KubeError if the question does not reach it."""
        leader = Whereabouts(self.pod, self.address)
        try:
            async with to_url(self.url) if self.url else to_leader(self.kube, leader) as way:
                answer = await way.get(path)
            if answer.status not in (200, 503):
                raise Unreached(f"no operator answers at {answer.source} (HTTP {answer.status})")
        except Denied:
            raise
        except Unreached as error:
            raise KubeError(f"{error}; give its URL as --operator-url") from None
        if answer.status == 503:
            return answer.status, ApiError.from_reply(answer.status, "", answer.body).message
        return answer.status, answer.body.decode(errors="replace").strip()


async def _renewed_lease(kube: Client) -> Object:
    """A crashed leader leaves its name behind, and clocks may differ, so only a renewal counts."""
    first, deadline = None, time.monotonic() + names.LEASE_SECONDS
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
