"""Asks the API server whether it takes a pod template and at what cost, once per namespace and template.

A refusal is asked about again, ever more slowly, because most have causes that pass: an exhausted
ResourceQuota, a missing ServiceAccount, a policy. Only a template that can't be decoded is beyond help.
"""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpuyard.controller.workqueue import WorkQueue, namespace_in
from gpuyard.intake.lenient import mappings
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads.refusal import malformed, passing, refusal

_UNUSED_KEPT = 256
_LONGEST_PAUSE = 60
_SILENT_FAILURES = 3
_FREE_OF_COST = ("args", "command", "env", "envFrom", "volumeMounts")


@dataclass(slots=True)
class _Probe:
    namespace: str
    pod: str
    """As JSON, which takes a fraction of the memory."""
    users: set[str] = field(default_factory=set)
    answered: bool = False
    spec: Object | None = None
    """The pod's spec with the API server's defaults, from the last dry run that passed."""
    error: str = ""
    failures: int = 0
    delay: str = ""
    """Why its answer is late. Meanwhile an earlier one stands."""


@dataclass(frozen=True, slots=True)
class Verdict:
    defaulted: dict[str, Object] | None
    error: str
    delay: str


class DryRuns:
    def __init__(self, kube: Client, on_answer: Callable[[str], None]) -> None:
        """`on_answer` gets the UID of each job whose verdict may have changed."""
        self._kube = kube
        self._on_answer = on_answer
        self._probes: dict[str, _Probe] = {}
        self._by_job: dict[str, dict[str, str]] = {}
        self._by_namespace: dict[str, set[str]] = {}
        self._unused: OrderedDict[str, None] = OrderedDict()
        self.queue = WorkQueue("dry run", self._ask, 8, namespace_in, self._note_delay)

    def request(
        self, uid: str, namespace: str, pods: Mapping[str, Object], *, urgent: bool, price_only: bool = False
    ) -> None:
        """Say which pod stands for each of a job's tasks.

        With `price_only`, any pod that differs only in what costs nothing may be tried in its place.
        """
        keys = {}
        for task, pod in pods.items():
            text = _json(pod)
            kind = f"price {_json(pod | {'spec': _costly_part(pod['spec'])})}" if price_only else text
            key = keys[task] = f"{namespace}/{hashlib.sha256(kind.encode()).hexdigest()[:20]}"
            probe = self._probes.setdefault(key, _Probe(namespace, text))
            self._by_namespace.setdefault(namespace, set()).add(key)
            if probe.error and not probe.users:
                probe.answered = False
            elif probe.answered and not probe.users:  # Admission may have changed, unseen by any watch.
                self.queue.add(key, 1)
            probe.users.add(uid)
            self._unused.pop(key, None)
            if not probe.answered:
                self.queue.add(key, 0 if urgent else 1)
        for key in set(self._by_job.get(uid, {}).values()) - set(keys.values()):
            self._leave(uid, key)
        self._by_job[uid] = keys

    def release(self, uid: str) -> None:
        for key in set(self._by_job.pop(uid, {}).values()):
            self._leave(uid, key)

    def answered(self, uid: str) -> bool:
        """Whether there is something to tell, if only why there is no answer."""
        probes = (self._probes[key] for key in self._by_job.get(uid, {}).values())
        return all(probe.answered or probe.delay for probe in probes)

    def verdict(self, uid: str) -> Verdict:
        probes = {task: self._probes[key] for task, key in self._by_job.get(uid, {}).items()}
        specs = {task: probe.spec for task, probe in probes.items() if probe.spec}
        errors = (f"task {task}: {probe.error}" for task, probe in probes.items() if probe.error)
        delay = max((probe.delay for probe in probes.values() if not probe.spec), default="")
        return Verdict(specs if specs and len(specs) == len(probes) else None, next(errors, ""), delay)

    def invalidate(self, namespace: str | None) -> None:
        """The defaults or rules of a namespace, or of all, have changed."""
        for key in self._probes if namespace is None else self._by_namespace.get(namespace, ()):
            self._probes[key].answered = False
            # The API server's admission caches learn of the change no sooner than we do.
            self.queue.add_later(key, 0.2, rank=1)

    def retry_refused(self, namespace: str) -> None:
        for key in self._by_namespace.get(namespace, ()):
            if "quota" in self._probes[key].error:
                self.queue.add_later(key, 1, rank=2)

    def _note_delay(self, key: str, trouble: str) -> None:
        probe = self._probes.get(key)
        if trouble and probe and not probe.answered and probe.delay != trouble:
            probe.delay = trouble
            for uid in probe.users:
                self._on_answer(uid)

    def _leave(self, uid: str, key: str) -> None:
        self._probes[key].users.discard(uid)
        if not self._probes[key].users:
            self._unused[key] = None
        if len(self._unused) > _UNUSED_KEPT:
            oldest, _ = self._unused.popitem(last=False)
            namespace = self._probes.pop(oldest).namespace
            self._by_namespace[namespace].remove(oldest)
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]

    async def _ask(self, key: str) -> None:
        probe = self._probes.get(key)
        if not probe or not probe.users:
            return
        before = (probe.answered, probe.spec, probe.error)
        pod = json.loads(probe.pod)
        try:
            reply = await self._kube.create(resources.PODS, pod, probe.namespace, dry_run=True, strict=True)
        except ApiError as error:
            probe.failures += 1
            if passing(error) and (error.status < 500 or probe.failures <= _SILENT_FAILURES):
                raise
            probe.error = refusal(error)
            if not malformed(error):
                self.queue.add_later(key, min(2 ** min(probe.failures, 8) / 4, _LONGEST_PAUSE), rank=2)
        else:
            probe.spec, probe.error, probe.failures = _costly_part(reply["spec"]), "", 0
        probe.answered, probe.delay = True, ""
        if before != (probe.answered, probe.spec, probe.error):
            for uid in probe.users:
                self._on_answer(uid)


def _json(pod: Object) -> str:
    return json.dumps(pod, sort_keys=True, separators=(",", ":"))


def _costly_part(spec: Object) -> Object:
    part = {name: value for name, value in spec.items() if name != "volumes"}
    for kind in part.keys() & {"containers", "initContainers"}:
        part[kind] = [
            {k: v for k, v in one.items() if k not in _FREE_OF_COST} for one in mappings(part[kind])
        ]
    return part
