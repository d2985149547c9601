"""What the controller needs from each kind of workload."""

from typing import Protocol

from gpuyard.engine.record import Run, Spot
from gpuyard.kube import Client, Object


class Workload(Protocol):
    """Every step may be repeated. One that raises ApiError is tried again; one that raises Refused is not."""

    def probes(self) -> dict[str, Object]:
        """For each task, a pod whose dry run tells its cost. Equal tasks of other jobs give equal pods."""

    def pod_name(self, attempt: int, run: Run, spot: Spot) -> str:
        """The name of the pod that `start` will put on a spot."""

    async def prepare(self, kube: Client, *, renew: bool) -> None:
        """Make what the gang's pods share. With `renew` none exists yet, so what is outdated is replaced."""

    async def start(self, kube: Client, attempt: int, run: Run, spot: Spot) -> Object:
        """Hand kube-scheduler a pod that is pinned to the spot, and return it."""

    async def stop(self, kube: Client, name: str, uid: str, version: str | None, grace: int | None) -> None:
        """Delete a pod gracefully, unless a `version` is given and it has changed since."""

    async def halt(self, kube: Client, name: str, uid: str) -> Object:
        """Stop a pod gracefully and keep it, for its logs. Returns it."""

    async def own(self, kube: Client, meta: Object) -> Object:
        """Make an ownerless pod the job's, unless it has changed since `meta`. Returns it."""

    async def unname(self, kube: Client, name: str) -> None:
        """Take a pod out of the job's DNS names."""

    async def rehearse(
        self, kube: Client, attempt: int, task: str, replica: int, *, for_real: bool = False
    ) -> Object:
        """Show the API server a pod that will never run, as a dry run or gated, and return its answer."""
