"""The adapter for a GpuJob that a user wrote: its pods and Service are made from its templates.

Templates are shared and never changed; each pod copies only the parts in which it differs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from math import ceil

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.api.units import format_time, millis
from gpuyard.engine.model import Node, Task
from gpuyard.engine.record import Run, Spot
from gpuyard.intake.arrays import index_of
from gpuyard.intake.containers import main_containers
from gpuyard.intake.people import Person, workspace_claim
from gpuyard.intake.pods import HALTED
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.workloads import devices, naming
from gpuyard.workloads.frameworks import Member, Role, framework_env
from gpuyard.workloads.orphans import ORIGIN, origin_of
from gpuyard.workloads.pinning import pinned
from gpuyard.workloads.refusal import Refused, passing, refusals

_PROBE = "gpuyard-dry-run"
_NOT_THE_TEMPLATES = ("name", "generateName", "namespace", "ownerReferences", "uid", "resourceVersion")


def trial_owner(pod: Object) -> str | None:
    """The UID of the job for which this pod was created on trial, if it was."""
    return _owning_job(pod) if names.TRIAL_LABEL in pod["metadata"].get("labels", ()) else None


def _owning_job(obj: Object) -> str | None:
    for owner in obj["metadata"].get("ownerReferences", ()):
        if owner.get("controller") and (owner["apiVersion"], owner["kind"]) == (
            names.API_VERSION,
            names.JOB_KIND,
        ):
            return str(owner["uid"])
    return None


class GpuJobWorkload:
    """Every step may be repeated. One that raises ApiError is tried again; one that raises Refused is not."""

    def __init__(
        self,
        job: Object,
        templates: Mapping[str, Object],
        tolerations: Callable[[str], list[Object]],
        flavors: Mapping[str, FlavorSpec] | None = None,
        person: Person | None = None,
        tasks: Iterable[Task] = (),
        deadline: float | None = None,
        nodes: Mapping[str, Node] | None = None,
    ) -> None:
        self._name, self._namespace, self._uid = (
            job["metadata"][key] for key in ("name", "namespace", "uid")
        )
        self._framework = job["spec"].get("framework")
        self._roles = [
            Role(task["name"], task.get("replicas", 1), task.get("minReplicas", task.get("replicas", 1)))
            for task in job["spec"]["tasks"]
        ]
        self._job, self._deadline, self._index = job, deadline, index_of(job)
        self._templates = templates
        self._tolerations = tolerations
        self._flavors, self._nodes = flavors or {}, nodes or {}
        self._person = person
        self._tasks = {task.name: task for task in tasks}
        several = sum(role.replicas for role in self._roles) > 1
        self._service = naming.service_name(self._name) if several else None

    @cached_property
    def _origin(self) -> str:
        return origin_of(self._job)

    def probes(self) -> dict[str, Object]:
        """For each task, a pod whose dry run tells its cost. Equal tasks of other jobs give equal pods."""
        labels = {names.JOB_LABEL: _PROBE, names.REPLICA_LABEL: "0", names.ATTEMPT_LABEL: "1"}
        return {
            task: _from_template(template, {"name": _PROBE}, labels | {names.TASK_LABEL: task})
            for task, template in self._templates.items()
        }

    def pod_name(self, attempt: int, run: Run, spot: Spot) -> str:
        round_ = f"{attempt}r{run.serial}" if run.extra else str(attempt)
        return naming.pod_name(self._name, self._uid, round_, spot.task, spot.replica)

    def pod(self, attempt: int, run: Run, spot: Spot) -> Object:
        tolerations = self._tolerations(spot.flavor) if spot.flavor else ()
        with _well_formed(spot.task):
            pod = self._unplaced(self.pod_name(attempt, run, spot), attempt, spot.task, spot.replica)
            meta = pod["metadata"]
            meta["labels"][names.RUN_LABEL] = str(run.serial)
            if self._service:
                meta["labels"][names.ADDRESS_LABEL] = self._uid
            # Admission may add containers, and exact devices take the place of the GPU limits.
            offered = {flavor.resource_name for flavor in self._flavors.values()}
            main = {names.MAIN_ANNOTATION: ",".join(main_containers(pod["spec"], offered))}
            meta["annotations"] = names.PROTECTION | (meta.get("annotations") or {}) | main
            if user := self._job["spec"].get("user"):
                meta["annotations"][names.USER_ANNOTATION] = user
            meta["annotations"][ORIGIN] = f"{self._origin}/{run.entitlement}"
            pod["spec"] = pinned(pod["spec"], spot.node, tolerations)
        return pod

    def pod_and_claim(self, attempt: int, run: Run, spot: Spot) -> tuple[Object, Object | None]:
        """The pod with its exact devices, and the spec of the ResourceClaim for them if it needs one."""
        pod = self.pod(attempt, run, spot)
        with _well_formed(spot.task):
            if spot.devices and (task := self._tasks.get(spot.task)):
                devices.keep_toleration(pod, task)
            node = self._nodes.get(spot.node)
            return pod, devices.assign(pod, spot, self._flavors, node.devices if node else ())

    async def prepare(self, kube: Client, *, renew: bool) -> None:
        """Make what the gang's pods share. With `renew` none exists yet, so what is outdated is replaced."""
        if self._person and self._person.workspace:
            await self._make_workspace(kube, self._person)
        if not self._service:
            return
        selector = {names.JOB_LABEL: self._name, names.ADDRESS_LABEL: self._uid}
        service = {
            "metadata": self._owned(self._service)
            | {"labels": {names.JOB_LABEL: self._name}, "annotations": {ORIGIN: self._origin}},
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": True,
                "selector": selector,
            },
        }
        with refusals("its Service"):
            found = await self._create(kube, resources.SERVICES, service)
            owner = _owning_job(found)
            of_a_job = owner and found["metadata"].get("labels", {}).get(names.JOB_LABEL) == self._name
            of_a_job = of_a_job or found["metadata"].get("annotations", {}).get(ORIGIN) == self._origin
            # An earlier job of this name may have left it to the garbage collector, or to a backup.
            if of_a_job and (owner != self._uid or (renew and found["spec"].get("selector") != selector)):
                await kube.delete(
                    resources.SERVICES, self._service, self._namespace, uid=found["metadata"]["uid"]
                )
                await kube.create(resources.SERVICES, service)
            elif owner != self._uid:
                raise Refused(
                    f"its pods need the Service {self._service}, but another has that name; "
                    "delete that Service or rename the job"
                )

    async def start(self, kube: Client, attempt: int, run: Run, spot: Spot) -> Object:
        pod, claim = self.pod_and_claim(attempt, run, spot)
        with refusals(f"task {spot.task}"):
            if claim:
                await self._make_claim(kube, pod["metadata"], claim)
            found = await self._create(kube, resources.PODS, pod)
        meta = found["metadata"]
        if _owning_job(found) != self._uid or meta.get("labels", {}).get(names.RUN_LABEL) != str(run.serial):
            raise Refused(f"task {spot.task}: another pod is already named {meta['name']}")
        if claim:
            await self._hand_claim_to(kube, meta)
        return found

    async def stop(self, kube: Client, name: str, uid: str, version: str | None, grace: int | None) -> None:
        """Delete a pod gracefully, unless a `version` is given and it has changed since."""
        await kube.delete(
            resources.PODS, name, self._namespace, uid=uid, resource_version=version, grace=grace
        )

    async def halt(self, kube: Client, name: str, uid: str) -> Object:
        """Stop a pod gracefully and keep it, for its logs."""
        patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": HALTED}}
        return await kube.patch(resources.PODS, name, patch, self._namespace)

    async def keep(self, kube: Client, name: str, uid: str, version: str | None, gone_by: float) -> Object:
        """Halt a pod that still works. If that ends it, it counts as deleted, however it exits."""
        notes = {names.GONE_BY_ANNOTATION: format_time(ceil(gone_by))}
        meta = {"uid": uid, "annotations": notes} | ({"resourceVersion": version} if version else {})
        patch = {"metadata": meta, "spec": {"activeDeadlineSeconds": HALTED}}
        return await kube.patch(resources.PODS, name, patch, self._namespace)

    async def shelve(self, kube: Client, name: str) -> None:
        """Take a kept pod out of the job's pods."""
        await self._relabel(kube, name, {names.JOB_LABEL: None, names.LOG_LABEL: self._name})

    async def own(self, kube: Client, meta: Object) -> Object:
        """Make an ownerless pod the job's, unless it has changed since `meta`."""
        change = self._owned(meta["name"]) | {"resourceVersion": meta["resourceVersion"]}
        if names.ADDRESS_LABEL in meta["labels"]:
            change["labels"] = {names.ADDRESS_LABEL: self._uid}
        return await kube.patch(resources.PODS, meta["name"], {"metadata": change}, self._namespace)

    async def unname(self, kube: Client, name: str) -> None:
        """Take a pod out of the job's DNS names."""
        await self._relabel(kube, name, {names.ADDRESS_LABEL: None})

    async def _relabel(self, kube: Client, name: str, labels: Mapping[str, str | None]) -> None:
        try:
            await kube.patch(resources.PODS, name, {"metadata": {"labels": labels}}, self._namespace)
        except ApiError as error:
            if passing(error):
                raise

    async def rehearse(
        self, kube: Client, attempt: int, task: str, replica: int, *, for_real: bool = False
    ) -> Object:
        """Show the API server a pod that will never run, as a dry run or gated, and return its answer."""
        name = naming.pod_name(self._name, self._uid, "trial", task, replica)
        with _well_formed(task):
            pod = self._unplaced(name, attempt, task, replica)
            pod["metadata"].pop("finalizers", None)
            pod["metadata"]["labels"][names.TRIAL_LABEL] = "true"
            gates = pod["spec"].get("schedulingGates") or ()
            pod["spec"]["schedulingGates"] = [*gates, {"name": names.TRIAL_LABEL}]
        with refusals(f"task {task}"):
            return await self._create(kube, resources.PODS, pod, dry_run=not for_real)

    async def _make_workspace(self, kube: Client, person: Person) -> None:
        """It has no owner, so it outlives every job. One that an admin made beforehand is used as it is."""
        volume = workspace_claim(person)
        volume["metadata"]["namespace"] = self._namespace
        with refusals(f"the workspace of {person.user}"):
            await self._create(kube, resources.PERSISTENT_VOLUME_CLAIMS, volume)

    async def _make_claim(self, kube: Client, pod: Object, spec: Object) -> None:
        labels = {key: pod["labels"][key] for key in (names.JOB_LABEL, names.RUN_LABEL)}
        claim = {"metadata": self._owned(pod["name"]) | {"labels": labels}, "spec": spec}
        found = await self._create(kube, resources.RESOURCE_CLAIMS, claim)
        if not labels.items() <= found["metadata"].get("labels", {}).items():
            raise Refused(f"another ResourceClaim is already named {pod['name']}")

    async def _hand_claim_to(self, kube: Client, pod: Object) -> None:
        """So that it goes when the pod ends. If this fails it is only deallocated, and goes with the job."""
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": pod["name"],
            "uid": pod["uid"],
            "controller": True,
        }
        with suppress(ApiError):
            patch = {"metadata": {"ownerReferences": [owner]}}
            await kube.patch(resources.RESOURCE_CLAIMS, pod["name"], patch, self._namespace)

    async def _create(
        self, kube: Client, resource: resources.Resource, body: Object, *, dry_run: bool = False
    ) -> Object:
        """The object of that name, whoever made it."""
        try:
            return await kube.create(resource, body, strict=True, dry_run=dry_run)
        except ApiError as error:
            # Admission comes before storage, so a repeat may be refused for the quota that it took itself.
            if error.status in (403, 409):  # noqa: SIM102
                if found := await kube.find(resource, body["metadata"]["name"], self._namespace):
                    return found
            raise

    def _owned(self, name: str) -> Object:
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": names.JOB_KIND,
            "name": self._name,
            "uid": self._uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        return {"name": name, "namespace": self._namespace, "ownerReferences": [owner]}

    def _unplaced(self, name: str, attempt: int, task: str, replica: int) -> Object:
        if task not in self._templates:
            raise Refused(f"it was placed with a task {task}, which it no longer has")
        identity = (
            (names.JOB_LABEL, names.JOB_ENV, self._name),
            (names.TASK_LABEL, names.TASK_ENV, task),
            (names.REPLICA_LABEL, names.REPLICA_ENV, str(replica)),
            (names.ATTEMPT_LABEL, names.ATTEMPT_ENV, str(attempt)),
        )
        labels = {label: value for label, _, value in identity}
        env = {variable: value for _, variable, value in identity}
        if self._index:
            env[names.INDEX_ENV] = labels[names.INDEX_LABEL] = str(self._index.number)
            labels[names.ARRAY_LABEL] = self._index.array
        if self._deadline:
            env[names.DEADLINE_ENV] = str(int(self._deadline))
        pod = _from_template(self._templates[task], self._owned(name), labels)
        spec = pod["spec"]
        spec["hostname"] = naming.hostname(task, replica)
        if self._service:
            spec["subdomain"] = env[names.SERVICE_ENV] = self._service
            if spec.get("hostNetwork"):
                spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
        gpus = _gpus(spec) if self._framework else 0
        member = Member(self._roles, task, replica, gpus, self._address, f"{self._uid}-{attempt}")
        defaults = framework_env(self._framework, member)
        for key in ("initContainers", "containers"):
            if spec.get(key):
                spec[key] = [_with_env(container, env, defaults) for container in spec[key]]
        return pod

    def _address(self, task: str, replica: int) -> str:
        return f"{naming.hostname(task, replica)}.{self._service}" if self._service else "localhost"


@contextmanager
def _well_formed(task: str) -> Iterator[None]:
    """A stored placement, or a null that a dry run let pass, can bring a malformed template this far."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        raise Refused(f"task {task}: a part of its template has the wrong type ({error})") from None


def _from_template(template: Object, metadata: Object, labels: Mapping[str, str]) -> Object:
    """Whatever is wrong with the template, down to its types, is passed on for the API server to name."""
    own, spec = template.get("metadata") or {}, template.get("spec") or {}
    if isinstance(own, dict) and isinstance(own_labels := own.get("labels") or {}, dict):
        kept = {
            key: value for key, value in own_labels.items() if key not in (names.RUN_LABEL, names.TRIAL_LABEL)
        }
        own = {key: value for key, value in own.items() if key not in _NOT_THE_TEMPLATES}
        own |= metadata | {"labels": {**kept, **labels}}
    if isinstance(spec, dict):
        spec = {**spec, "restartPolicy": spec.get("restartPolicy") or "Never"}
        spec.pop("nodeName", None)
    return {**template, "apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": spec}


def _with_env(container: Object, ours: Mapping[str, str], defaults: Mapping[str, str]) -> Object:
    """Ours come first, so that the user's may refer to them as `$(NAME)`. The user's replace `defaults`."""
    theirs = [variable for variable in container.get("env") or () if variable.get("name") not in ours]
    taken = {variable.get("name") for variable in theirs}
    added = [
        {"name": name, "value": value} for name, value in {**ours, **defaults}.items() if name not in taken
    ]
    return {**container, "env": [*added, *theirs]}


def _gpus(spec: Object) -> int:
    """The most cards, of any vendor, that one container sees. A process can use only one MIG slice."""
    return max(
        (
            millis(amount) // 1000
            for container in spec.get("containers") or ()
            for name, amount in ((container.get("resources") or {}).get("limits") or {}).items()
            if name.endswith("/gpu")
        ),
        default=0,
    )
