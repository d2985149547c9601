"""Asks node autoscalers for the nodes that claimed jobs wait for, and withdraws what is no longer wanted.

It compares what exists with what the engine wants now, so anything may be repeated or lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from math import floor

from gpuyard.adoption.members import digest
from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.watching.optional import OptionalFeed
from gpuyard.controller.workqueue import WorkQueue, each
from gpuyard.controller.writing.writer import Context, Writer
from gpuyard.engine.plan import Purchase
from gpuyard.intake.lenient import conditions, mapping, text
from gpuyard.intake.pods import is_placeholder
from gpuyard.kube import ApiError, Object, resources
from gpuyard.workloads import Refused, placeholders
from gpuyard.workloads.refusal import refusals

_REQUESTS = resources.PROVISIONING_REQUESTS


@dataclass(frozen=True, slots=True)
class _Asking:
    """A placeholder or a request."""

    meta: Object
    order: str
    node: str
    status: Object

    @property
    def going(self) -> bool:
        return "deletionTimestamp" in self.meta


class ScaleUps(Writer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._placeholders: dict[str, _Asking] = {}
        self._requests: dict[str, _Asking] = {}
        self._templated: set[str] = set()
        self._wanted: dict[str, list[Purchase]] = {}
        self._said: dict[str, str] = {}
        self.feed = OptionalFeed(_REQUESTS, self._see_request, lambda: None, labels=names.PLACEHOLDER_LABEL)
        self.queue = WorkQueue("scale up", self._match, 4, self._jobs.namespace_of)

    def see_pod(self, key: str, pod: Object | None) -> None:
        if key in self._placeholders or (pod and is_placeholder(pod)):
            self._see(self._placeholders, key, pod)

    def _see_request(self, key: str, obj: Object | None) -> None:
        self._see(self._requests, key, obj)
        if obj is None:
            self._templated.discard(key)

    def _see(self, known: dict[str, _Asking], key: str, obj: Object | None) -> None:
        known.pop(key, None)
        if obj:
            meta = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
            order = text(mapping(meta, "annotations").get(placeholders.ORDER))
            status = mapping(obj, "status") if known is self._requests else {}
            known[key] = _Asking(meta, order, text(obj["spec"].get("nodeName")), status)
        self._wake()

    def refresh(self) -> None:
        """Call it after each cycle that has taken in all changes."""
        self._wanted = self._state.purchases()
        asking = (*self._placeholders.values(), *self._requests.values())
        for uid in {*self._wanted, *(one.order.partition("/")[0] for one in asking)}:
            self.queue.add(uid)
        self._said = {uid: said for uid, said in self._said.items() if uid in self._wanted}

    async def _match(self, uid: str) -> None:
        job = self._jobs.by_uid.get(uid)
        record = self._jobs.record(job) if job else None
        if self._state.recounting or (record and bool(record.scale_up) != (uid in self._wanted)):
            return  # until the cycle under way has ended
        since = record.scale_up.since if record and record.scale_up else None
        prefix = f"{uid}/{since:.0f}/" if since else "-"
        orders = {
            prefix + digest(repr((one.flavor, one.affinity, one.tolerations))): one
            for one in self._wanted.get(uid, ())
        }
        await self._delete_pods(
            one.meta for one in self._of(uid, self._placeholders) if self._is_done(one, prefix, orders)
        )
        for one in self._of(uid, self._requests):
            if not (one.order in orders or (one.order.startswith(prefix) and _is_true(one, "Provisioned"))):
                await self._kube.delete(
                    _REQUESTS, one.meta["name"], one.meta["namespace"], uid=one.meta["uid"]
                )
        for order, purchase in orders.items() if job and since else ():
            flavor = self._catalog.flavors.get(purchase.flavor)
            if self._state.recounting or not (job and since and flavor and flavor.autoscale):
                continue
            try:
                if flavor.autoscale.method == "Pods":
                    await self._place_holders(job, order, since, purchase, flavor)
                else:
                    await self._request(job, order, purchase, flavor)
            except Refused as refused:
                self._state.scale_up_failed(uid, purchase.flavor, str(refused))
                self._wake()

    def _of(self, uid: str, known: dict[str, _Asking]) -> list[_Asking]:
        return [one for one in known.values() if one.order.partition("/")[0] == uid and not one.going]

    def _is_done(self, pod: _Asking, prefix: str, orders: dict[str, Purchase]) -> bool:
        """One that is bound keeps its node for as long as its job waits, unless another job starts there."""
        if not pod.node:
            return pod.order not in orders
        needed = any(uid not in self._wanted for uid in self._state.seated_on(pod.node))
        return needed or not pod.order.startswith(prefix)

    async def _place_holders(
        self, job: Job, order: str, since: float, purchase: Purchase, flavor: FlavorSpec
    ) -> None:
        """One that is bound to an old node has bought nothing, and is replaced.

        One on a new node is not, even if the job can't use that node: the next would be no better.
        """
        own = [one for one in self._of(job.uid, self._placeholders) if one.order == order]
        pending = [one for one in own if not one.node]
        wanted = max(purchase.nodes - sum(self._bought(one.node, since) for one in own if one.node), 0)
        await self._delete_pods(one.meta for one in pending[wanted:])
        missing = max(min(wanted, purchase.may_add) - len(pending), 0)

        async def create(name: str) -> None:
            pod = placeholders.placeholder(name, order, job.key, purchase, flavor)
            with refusals("a placeholder pod was refused"):
                self._pods.feed.observe(await self._kube.create(resources.PODS, pod))

        await each(islice(self._free_names(job, order), missing), create)

    def _bought(self, node: str, since: float) -> bool:
        """Whether it is new, and no job has taken it."""
        known = self._state.nodes.get(node)
        return known is None or (known.created >= floor(since) and not self._state.seated_on(node))

    def _free_names(self, job: Job, order: str) -> Iterator[str]:
        all_names = (f"{_name(job, order)}-{number}" for number in count())
        return (name for name in all_names if f"{names.SYSTEM_NAMESPACE}/{name}" not in self._placeholders)

    async def _request(self, job: Job, order: str, purchase: Purchase, flavor: FlavorSpec) -> None:
        name = _name(job, order)
        key = f"{job.namespace}/{name}"
        if key not in self._requests:
            body = placeholders.request(name, order, job.obj["metadata"], purchase, flavor)
            with refusals("its ProvisioningRequest was refused"):
                try:
                    self.feed.observe(await self._kube.create(_REQUESTS, body))
                except ApiError as error:
                    if error.status == 404:
                        raise Refused(f"the cluster does not serve {_REQUESTS.plural}") from None
                    raise
        if (request := self._requests.get(key)) is None:
            return
        if key not in self._templated:
            with refusals("its PodTemplate was refused"):
                try:
                    template = placeholders.template(request.meta, purchase, flavor)
                    await self._kube.create(resources.POD_TEMPLATES, template)
                except ApiError as error:
                    if error.reason != "AlreadyExists":
                        raise
            self._templated.add(key)
        self._heed(job, request)

    def _heed(self, job: Job, request: _Asking) -> None:
        told = conditions(request.status)
        for kind in ("Failed", "CapacityRevoked"):
            if _is_true(request, kind):
                raise Refused(text(told[kind].get("message"))[:300] or kind)
        said = "" if _is_true(request, "Provisioned") else text(mapping(told, "Provisioned").get("message"))
        if said != self._said.get(job.uid, ""):
            self._said[job.uid] = said
            self._state.scale_up_delayed(job.uid, said and f"the autoscaler says: {said[:300]}")
            self._wake()


def _name(job: Job, order: str) -> str:
    return f"{job.name[:40].rstrip('.-')}-{digest(order)}{digest(job.uid)}"


def _is_true(request: _Asking, kind: str) -> bool:
    return mapping(conditions(request.status), kind).get("status") == "True"
