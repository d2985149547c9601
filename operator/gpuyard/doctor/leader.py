"""A leader keeps the Lease, says that it is well, and shows it by writing statuses."""

import asyncio
import time
from collections.abc import Awaitable

from gpuyard.api import names
from gpuyard.doctor.findings import FINE, REINSTALL, Finding, Verdict, all_of, broken, unchecked
from gpuyard.doctor.port import NoLeader, Port
from gpuyard.engine.wording import some
from gpuyard.intake.lenient import conditions, mapping, mappings
from gpuyard.kube import Client, KubeError, Object, resources
from gpuyard.preview.live import listed

_NAME = "gpuyard"
_STATUS_PATIENCE = 8


async def check(kube: Client, finding_port: Awaitable[Port]) -> Finding:
    try:
        port = await finding_port
    except NoLeader as absence:
        try:
            return broken(f"{absence}; {await _why_none(kube)}")
        except KubeError as error:
            return broken(f"{absence}; the cause is unknown: {unchecked(error).text}")
    good = f"{port.pod or port.holder} renews the Lease, has read the cluster and keeps statuses current"
    return await all_of(_probes(port), _statuses(kube, port), otherwise=good)


async def _probes(port: Port) -> Finding:
    for path in ("/healthz", "/readyz"):
        status, said = await port.get(path)
        if status != 200:
            return broken(f"it holds the Lease but does not schedule: {said}; {_read_log(port.pod)}")
    if said != "ok":
        return Finding(Verdict.UNKNOWN, f"another than the leader answered; ask {port.pod or port.address}")
    return FINE


async def _statuses(kube: Client, port: Port) -> Finding:
    late, deadline = await _unanswered(kube), time.monotonic() + _STATUS_PATIENCE
    while late and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
        late &= await _unanswered(kube)
    if late:
        told = some(sorted(name for name, _ in late), 3)
        return broken(f"it holds the Lease but writes no status for {told}; {_read_log(port.pod)}")
    return FINE


async def _unanswered(kube: Client) -> set[tuple[str, int]]:
    """The flavors and teams whose status is of an earlier spec, with their generations."""
    return {
        (f"{resource.kind} {obj['metadata']['name']}", obj["metadata"]["generation"])
        for resource in (resources.RESOURCE_FLAVORS, resources.VIRTUAL_CLUSTERS)
        for obj in await listed(kube, resource)
        if mapping(obj, "status").get("observedGeneration") != obj["metadata"]["generation"]
    }


async def _why_none(kube: Client) -> str:
    deployment = await kube.find(resources.DEPLOYMENTS, _NAME, names.SYSTEM_NAMESPACE)
    if deployment is None:
        return f"there is no Deployment {_NAME} in {names.SYSTEM_NAMESPACE}; {REINSTALL}"
    if not deployment["spec"]["replicas"]:
        return f"the Deployment {_NAME} has 0 replicas; scale it up"
    if failure := conditions(mapping(deployment, "status")).get("ReplicaFailure"):
        return f"its pods are refused: {failure.get('message')}"
    pods = await kube.list(resources.PODS, names.SYSTEM_NAMESPACE, labels=f"app.kubernetes.io/name={_NAME}")
    return next(filter(None, map(_obstacle, pods)), _read_log(f"deployment/{_NAME}"))


def _obstacle(pod: Object) -> str:
    name, status = pod["metadata"]["name"], mapping(pod, "status")
    if (scheduled := conditions(status).get("PodScheduled", {})).get("status") == "False":
        return f"the pod {name} has no node: {scheduled.get('message')}"
    for container in mappings(status.get("containerStatuses")):
        if waiting := mapping(container, "state", "waiting"):
            cause = ": ".join(filter(None, (waiting.get("reason"), waiting.get("message"))))
            advice = "name an image that nodes can pull" if "Image" in cause else _read_log(name)
            return f"the pod {name} is in {cause}; {advice}"
    return ""


def _read_log(pod: str) -> str:
    return f"read `kubectl -n {names.SYSTEM_NAMESPACE} logs {pod}`" if pod else "read its log"
