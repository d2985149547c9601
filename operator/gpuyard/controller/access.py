"""What the operator makes sure of before it contends: the CRDs, its rights to list, and its namespace."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from gpuyard.api import names
from gpuyard.kube import ApiError, Client, KubeError, resources

T = TypeVar("T")
_NEEDED = (
    resources.GPU_JOBS,
    resources.RESOURCE_FLAVORS,
    resources.VIRTUAL_CLUSTERS,
    resources.RESERVATIONS,
    resources.PODS,
    resources.JOBS,
    resources.NODES,
    resources.NAMESPACES,
    resources.LIMIT_RANGES,
    resources.RESOURCE_QUOTAS,
    resources.PRIORITY_CLASSES,
    resources.RUNTIME_CLASSES,
    resources.MUTATING_WEBHOOKS,
    *resources.PLACED_BY,
)
_WARM_UP_SECONDS = 30
"""An API server that has just started refuses everyone until it has read its roles and CRDs."""
_log = structlog.get_logger()


async def check(kube: Client) -> None:
    missing = []
    for resource in _NEEDED:
        try:
            await kube.request("GET", resource.path(), params={"limit": 1})
        except ApiError as error:
            if error.status == 404:
                missing.append(resource.kind)
            elif error.status < 500 and error.status != 429:
                raise
    if missing:
        raise KubeError(
            f"the cluster at {kube.config.server} has no CRD for {', '.join(missing)}; "
            "install them with `kubectl apply -f crds/`"
        )
    if await kube.find(resources.NAMESPACES, names.SYSTEM_NAMESPACE) is None:
        raise KubeError(f"the Lease needs a namespace: `kubectl create namespace {names.SYSTEM_NAMESPACE}`")


async def outwait_outage(ask: Callable[[], Awaitable[T]], tell: Callable[[str], None]) -> T:
    """Exiting would only add the kubelet's back-off, of up to five minutes, to the outage."""
    lenient_until, told = 0.0, ""
    while True:
        try:
            return await ask()
        except KubeError as error:
            if _is_outage(error):
                lenient_until = time.monotonic() + _WARM_UP_SECONDS
            elif time.monotonic() > lenient_until:
                raise
            if str(error) != told:
                tell(told := str(error))
                _log.warning("waiting for the API server", error=told)
        await asyncio.sleep(1)


def _is_outage(error: KubeError) -> bool:
    untrusted = isinstance(error.__cause__, ssl.SSLCertVerificationError)
    return isinstance(error, ApiError) and error.transient and not untrusted
