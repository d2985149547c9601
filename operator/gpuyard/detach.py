"""Hands all work back to Kubernetes once the operator is gone, so that the CRDs can be deleted.

It stops nothing that runs, and may be repeated. Each write is conditional on what was just read.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpuyard.adoption import batch, retries
from gpuyard.adoption.expressions import nested
from gpuyard.adoption.members import controller_of, gates_of
from gpuyard.adoption.table import Row, read_table
from gpuyard.api import names
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import conditions, mapping
from gpuyard.kube import ApiError, Client, KubeError, Object, Resource, resources
from gpuyard.workloads.placeholders import ORDER

_TRIES = 20
_STOPPED = ("Failed", "Deactivated")


async def require_no_operator(kube: Client) -> None:
    """A leader renews its Lease every few seconds. One that crashed left its name there."""
    first, deadline = None, time.monotonic() + names.LEASE_SECONDS
    while time.monotonic() < deadline:
        spec = mapping(await kube.find(resources.LEASES, names.LEASE, names.SYSTEM_NAMESPACE), "spec")
        if not spec.get("holderIdentity"):
            return
        if spec != (first := first or spec):
            raise KubeError(
                f"the operator {spec['holderIdentity']} is still running, and would undo this; remove it "
                "first, with `kubectl delete -k manifests/operator` or `helm uninstall`"
            )
        await asyncio.sleep(0.5)


class Detachment:
    def __init__(self, kube: Client, say: Callable[[str], None], *, dry_run: bool = False) -> None:
        self._kube = kube
        self._say = say
        self._dry_run = dry_run
        self._said: set[str] = set()
        self._stopped: set[str] = set()
        self.failed = False
        """Whether some object could not be changed."""

    async def orphan(self) -> None:
        """Take the GpuJobs off the owners of all that was made for them."""
        for job in await self._list(resources.GPU_JOBS):
            phase = mapping(job, "status").get("phase", "Pending")
            if not job["spec"].get("adopted"):
                if phase in ("Pending", "Suspended", "Deactivated"):
                    self._tell(job, resources.GPU_JOBS, f"is {phase}, and can't run without gpuyard")
            elif phase in _STOPPED:
                self._stopped.update(owner["uid"] for owner in job["metadata"].get("ownerReferences", ()))
        for resource in (resources.PODS, resources.SERVICES, resources.RESOURCE_CLAIMS):
            for obj in await self._list(resource, names.JOB_LABEL):
                await self._change(resource, obj, _disown, "no longer belongs to its GpuJob")

    async def release(self) -> int:
        """Let go of all that waits. Returns how many Jobs may yet create pods with the gate."""
        gating = 0
        for job in await self._list(resources.JOBS, names.TEAM_LABEL):
            if _finished(job):
                continue
            await self._change(resources.JOBS, job, _hand_back_retries, "has its own backoffLimit again")
            if not batch.suspended(job):
                if batch.gated(job):
                    gating += 1
                    self._tell(job, resources.JOBS, "runs on, but pods that it creates later will be gated")
            elif job["metadata"]["uid"] in self._stopped:
                self._tell(job, resources.JOBS, "stays suspended: gpuyard had stopped it for good")
            else:
                await self._change(resources.JOBS, job, _resume, "is no longer suspended")
        table = await self._kube.find(resources.CONFIG_MAPS, names.KINDS_CONFIG_MAP, names.SYSTEM_NAMESPACE)
        for row in read_table(table)[0].values():
            for obj in await self._list(row.resource) if row.suspend else ():
                gating += await self._release_object(row, obj)
        for pod in await self._kube.list(resources.PODS, fields="spec.nodeName="):
            await self._release_pod(pod)
        await self._withdraw_placeholders()
        return gating

    async def _release_object(self, row: Row, obj: Object) -> bool:
        """Returns whether it may yet create pods with the gate, which its controller keeps once it has it."""
        with suppress(Invalid):
            if row.outcome(obj):
                return False

        def resume(current: Object) -> Iterator[Object]:
            if row.suspended(current):
                yield nested(row.suspend, False)

        if obj["metadata"]["uid"] in self._stopped:
            self._tell(obj, row.resource, "stays suspended: gpuyard had stopped it for good")
            return False
        maker = controller_of(obj["metadata"]) or {}
        if maker.get("uid") in self._stopped:
            return False
        if names.TEAM_LABEL in mapping(obj, "metadata", "labels"):
            await self._change(row.resource, obj, resume, "is no longer suspended")
        if gated := names.OF_JOB_ANNOTATION in json.dumps(obj.get("spec")):
            self._tell(obj, row.resource, "runs on, but pods that it creates later will be gated")
        return gated

    async def _withdraw_placeholders(self) -> None:
        for resource in (resources.PODS, resources.PROVISIONING_REQUESTS):
            for obj in await self._list(resource, names.PLACEHOLDER_LABEL):
                meta = obj["metadata"]
                if ORDER in mapping(meta, "annotations"):
                    if not self._dry_run:
                        await self._kube.delete(resource, meta["name"], meta["namespace"], uid=meta["uid"])
                    self._tell(obj, resource, "is deleted: it only asked for a node")

    async def _release_pod(self, pod: Object) -> None:
        meta, gates = pod["metadata"], gates_of(pod["spec"])
        if names.TRIAL_LABEL in gates:
            if not self._dry_run:
                await self._kube.delete(resources.PODS, meta["name"], meta["namespace"], uid=meta["uid"])
            self._tell(pod, resources.PODS, "is deleted: it was only a trial")
        elif names.ADMISSION_GATE in gates:
            owner, done = controller_of(meta), "is no longer gated"
            if owner and names.OF_JOB_ANNOTATION not in mapping(meta, "annotations"):
                done += f"; take the gate out of the template behind {owner['kind']} {owner['name']}"
            await self._change(resources.PODS, pod, _ungate, done)

    async def _list(self, resource: Resource, label: str | None = None) -> list[Object]:
        try:
            return await self._kube.list(resource, labels=label)
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def _change(
        self,
        resource: Resource,
        obj: Object,
        steps: Callable[[Object], Iterator[Object]],
        done: str,
    ) -> None:
        """Apply the first of the `steps` that the object still needs, until it needs none."""
        name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
        if next(steps(obj), None) is None:
            return
        problem = "it keeps changing"
        for _ in range(_TRIES):
            patch = next(steps(obj), None)
            if patch is None or self._dry_run:
                self._tell(obj, resource, done)
                return
            patch.setdefault("metadata", {})["resourceVersion"] = obj["metadata"]["resourceVersion"]
            part = "status" if "status" in patch else None
            try:
                obj = await self._kube.patch(resource, name, patch, namespace, subresource=part)
            except ApiError as error:
                problem = error.message
                if error.status not in (404, 409) and not error.transient:
                    break
                await asyncio.sleep(0.1)
                current = await self._kube.find(resource, name, namespace)
                if current is None:
                    return
                obj = current
        self.failed = True
        self._tell(obj, resource, f"could not be changed: {problem}")

    def _tell(self, obj: Object, resource: Resource, what: str) -> None:
        line = f"{resource.kind} {obj['metadata']['namespace']}/{obj['metadata']['name']} {what}"
        if line not in self._said:
            self._said.add(line)
            self._say(line)


def _finished(job: Object) -> bool:
    known = conditions(mapping(job, "status"))
    return any(known.get(kind, {}).get("status") == "True" for kind in ("Complete", "Failed"))


def _disown(obj: Object) -> Iterator[Object]:
    owners = obj["metadata"].get("ownerReferences", [])
    others = [owner for owner in owners if not owner["apiVersion"].startswith(f"{names.GROUP}/")]
    if others != owners:
        yield {"metadata": {"ownerReferences": others}}


def _without_gate(spec: Object) -> Object:
    return {"schedulingGates": [{"name": gate} for gate in gates_of(spec) if gate != names.ADMISSION_GATE]}


def _ungate(pod: Object) -> Iterator[Object]:
    if names.ADMISSION_GATE in gates_of(pod["spec"]):
        yield {"spec": _without_gate(pod["spec"])}


def _hand_back_retries(job: Object) -> Iterator[Object]:
    if retries.in_care(job) and (counted := retries.read_retries(job)):
        yield counted.handing_back()


def _resume(job: Object) -> Iterator[Object]:
    if not batch.suspended(job):
        return
    spec = job["spec"]["template"]["spec"]
    if names.ADMISSION_GATE in gates_of(spec):
        if mapping(job, "status").get("startTime"):  # until it is cleared, the template can't change
            yield {"status": {"startTime": None}}
        yield {"spec": {"suspend": False, "template": {"spec": _without_gate(spec)}}}
    yield {"spec": {"suspend": False}}
