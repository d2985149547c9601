"""The kubelets of all nodes, in one process: two watches, and one sleeping task per pod.

Every write carries the resourceVersion it was computed from. A conflict therefore means that a newer
version is on its way through the watch, and that will wake the task again.
"""

import asyncio
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from gpuyard.kube import ApiError, Client, Listing, Object, Resource, connect, watch
from gpuyard.kube.resources import EVENTS, NODES, PODS
from gpuyard.sandbox import admission, nodes, pod_status, pods

_log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Followed:
    """The newest version of a node or a pod, and what its task remembers."""

    body: Object
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    gone: bool = False
    life: pods.PodLife | None = None
    reported: pods.PodState | None = None
    holds: Counter[str] | None = None


class Kubelets:
    def __init__(self, kube: Client) -> None:
        self._kube = kube
        self._nodes: dict[str, Object] = {}
        self._pods_on: defaultdict[str, dict[_Followed, None]] = defaultdict(dict)  # in order of arrival
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tasks = asyncio.TaskGroup()
        self._writers = asyncio.Semaphore(32)

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._follow(NODES, None, self._saw_node, self._sync_node))
            self._tasks.create_task(self._follow(PODS, "spec.nodeName!=", self._saw_pod, self._sync_pod))

    async def _follow(
        self,
        resource: Resource,
        fields: str | None,
        saw: Callable[[_Followed], None],
        sync: Callable[[_Followed], Awaitable[float]],
    ) -> None:
        known: dict[str, _Followed] = {}
        async for event in watch(self._kube, resource, fields=fields):
            bodies = event.items if isinstance(event, Listing) else [event.object]
            present = {body["metadata"]["uid"]: body for body in bodies}
            gone: set[str] = set()
            if isinstance(event, Listing):
                gone = known.keys() - present.keys()
            elif event.type == "DELETED":
                gone, present = known.keys() & present.keys(), {}
            for uid in gone:
                item = known.pop(uid)
                item.gone = True
                item.changed.set()
                saw(item)
            for uid, body in present.items():
                if uid not in known:
                    known[uid] = _Followed(body)
                    self._tasks.create_task(self._serve(known[uid], sync))
                known[uid].body = body
                known[uid].changed.set()
                saw(known[uid])

    async def _serve(self, item: _Followed, sync: Callable[[_Followed], Awaitable[float]]) -> None:
        while not item.gone:
            item.changed.clear()
            wake = math.inf
            try:
                wake = await sync(item)
            except ApiError as error:
                if error.status not in (404, 409):
                    _log.warning("write failed", name=item.body["metadata"]["name"], error=str(error))
                    wake = time.time() + (1 if error.transient else 10)
            except Exception:
                _log.exception("cannot simulate", name=item.body["metadata"]["name"])
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wake == math.inf else wake - time.time()):
                    await item.changed.wait()

    def _saw_node(self, node: _Followed) -> None:
        name = node.body["metadata"]["name"]
        if node.gone:
            self._nodes.pop(name, None)
        else:
            self._nodes[name] = node.body
        for pod in self._pods_on.get(name, ()):
            pod.changed.set()

    def _saw_pod(self, pod: _Followed) -> None:
        neighbours = self._pods_on[pod.body["spec"]["nodeName"]]
        neighbours[pod] = None
        if pod.gone:
            del neighbours[pod]
        if pod.gone or _has_ended(pod.body):
            self._release(pod)

    async def _sync_node(self, node: _Followed) -> float:
        # The status comes last, so whoever waits for the Ready condition finds the taints in place.
        if patch := nodes.spec_patch(node.body):
            await self._write(NODES, node.body, patch)
        elif patch := nodes.status_patch(node.body):
            await self._write(NODES, node.body, patch, "status")
        return math.inf

    async def _sync_pod(self, pod: _Followed) -> float:
        node = self._nodes.get(pod.body["spec"]["nodeName"])
        if node is None or nodes.status_patch(node):
            return math.inf
        if nodes.is_silent(node):
            if nodes.readiness(node) not in ("True", None):
                await self._mark_not_ready(pod)
            return math.inf
        if not _has_ended(pod.body):
            life = pod.life or await self._admit(pod, node)
            life.advance(pod.body, time.time(), nodes.fails_pods(node))
            state = life.state
            if state.whole.ended:
                self._release(pod)
            if state != pod.reported:
                if state.shared.unmounted:
                    await self._warn(pod.body, "FailedMount", pods.MOUNT_ERROR)
                await self._write(
                    PODS, pod.body, {"status": pod_status.status(pod.body, state, life.accepted)}, "status"
                )
                pod.reported = state
            return life.wake
        meta = pod.body["metadata"]
        if meta.get("deletionGracePeriodSeconds"):
            async with self._writers:
                await self._kube.delete(PODS, meta["name"], meta["namespace"], uid=meta["uid"], grace=0)
        return math.inf

    async def _admit(self, pod: _Followed, node: Object) -> pods.PodLife:
        name, wanted = node["metadata"]["name"], admission.requests(pod.body)
        refusal = admission.refusal(wanted, self._used[name], node)
        if refusal:  # the watch of nodes may be behind that of pods
            node = await self._kube.get(NODES, name)
            refusal = admission.refusal(wanted, self._used[name], node)
        pod.life = pods.PodLife(time.time())
        if refusal:
            pod.life.shared.fail(*refusal)
        elif not pod.gone:
            pod.holds = wanted
            self._used[name].update(wanted)
        return pod.life

    async def _warn(self, pod: Object, reason: str, message: str) -> None:
        meta = pod["metadata"]
        event = {
            "metadata": {"generateName": f"{meta['name']}.", "namespace": meta["namespace"]},
            "involvedObject": {"kind": "Pod"} | {key: meta[key] for key in ("namespace", "name", "uid")},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": nodes.timestamp(),
        }
        await self._kube.create(EVENTS, event)

    def _release(self, pod: _Followed) -> None:
        if pod.holds:
            self._used[pod.body["spec"]["nodeName"]].subtract(pod.holds)
            pod.holds = None

    async def _mark_not_ready(self, pod: _Followed) -> None:
        """What the node-lifecycle controller does to the pods of a lost node."""
        conditions = pod.body["status"].get("conditions", ())
        if any(c["type"] == "Ready" and c["status"] == "True" for c in conditions):
            pod.reported = None
            lost = pod_status.condition(pod.body, "Ready", False, "NodeNotReady")
            await self._write(PODS, pod.body, {"status": {"conditions": [lost]}}, "status")

    async def _write(
        self, resource: Resource, body: Object, patch: Object, subresource: str | None = None
    ) -> None:
        meta = body["metadata"]
        patch.setdefault("metadata", {})["resourceVersion"] = meta["resourceVersion"]
        async with self._writers:
            await self._kube.patch(
                resource,
                meta["name"],
                patch,
                meta.get("namespace"),
                type="strategic" if resource is PODS else "merge",
                subresource=subresource,
            )


def _has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


async def _main(kubeconfig: str) -> None:
    async with connect(kubeconfig, user_agent="sandbox-kubelet") as kube:
        await Kubelets(kube).run()


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
