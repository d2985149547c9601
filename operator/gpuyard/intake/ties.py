"""Gives jobs and pods their ties to volumes, other pods and budgets, and says when those change."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpuyard.api import names
from gpuyard.engine.model import ANYWHERE, ELSEWHERE, JobSpec, Pod, Task, Tie, Ties, Volume
from gpuyard.intake import device_claims
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, conditions, labels, mapping, mappings, shared, text
from gpuyard.intake.marks import Key, Mark, Marks, Selector
from gpuyard.intake.pod_rules import PodRules
from gpuyard.intake.selection import label_selector
from gpuyard.intake.storage import Claim, Storage, Unusable, read_claim

_ALL_PODS = 2**31
_NONE = Ties()


class Template(NamedTuple):
    """Of one task."""

    written: Json
    admitted: Json | None = None
    """Its spec after a dry run."""
    workspace: tuple[str, Claim] | None = None
    """A claim that is made with its first pod."""


def claims_of(pod_spec: Json) -> list[str]:
    found = (mapping(volume, "persistentVolumeClaim") for volume in mappings(pod_spec.get("volumes")))
    return list(dict.fromkeys(text(claim.get("claimName")) for claim in found if claim))


def healthy_wanted(budget: Json | None) -> int:
    """While its controller has not judged a budget, or can't, Kubernetes lets no pod go."""
    status = mapping(budget, "status")
    failed = conditions(status).get("DisruptionAllowed", {}).get("reason") == "SyncFailed"
    judged = status.get("observedGeneration") == mapping(budget, "metadata").get("generation")
    known = judged and not failed and status.get("expectedPods")
    return 0 if budget is None else int(status.get("desiredHealthy", 0)) if known else _ALL_PODS


class TieBook:
    def __init__(self, labels_of: Callable[[str], Mapping[str, str]]) -> None:
        self.stale: dict[Key, None] = {}
        """The jobs and pods that must be tied again. Whoever does that takes them out."""
        self.sees_claims = True
        """False for a reader who may not list them. Then they tie nobody."""
        self.marks = Marks(labels_of, self.stale)
        self._storage = storage = Storage()
        self._devices = device_claims.DeviceClaims()
        self._tasks: dict[str, list[Key]] = {}
        self._shuns: dict[Key, tuple[Tie, ...]] = {}
        self._claims: dict[Key, tuple[str, tuple[str, ...]]] = {}
        """What a pod or a task mounts, after the job or the lone pod for which it does."""
        self._users: dict[str, dict[str, set[Key]]] = {}
        self._unbound: set[Key] = set()
        self.receivers: dict[str, Callable[[str, Json | None], None]] = {
            "PersistentVolumeClaim": lambda key, obj: self._changed([key] * storage.set_claim(key, obj)),
            "PersistentVolume": lambda key, obj: self._changed(*storage.set_volume(key, obj)),
            "StorageClass": partial(self._supply, storage.set_class),
            "CSIDriver": partial(self._supply, storage.set_driver),
            "CSIStorageCapacity": partial(self._supply, storage.set_capacity),
            "ResourceClaim": partial(self._device_claim, "ResourceClaim"),
            "ResourceClaimTemplate": partial(self._device_claim, "ResourceClaimTemplate"),
            "PodDisruptionBudget": self._budget,
        }

    def note_pod(self, name: str, obj: Json | None, pod: Pod | None) -> None:
        key, namespace = Key("pod", name), shared(name.partition("/")[0])
        counts = obj is not None and pod is not None and not pod.finished
        own, spec = shared(labels(mapping(obj, "metadata", "labels"))), mapping(obj, "spec") if counts else {}
        self.marks.place(key, (namespace, own) if counts else None)
        rules = PodRules(namespace, dict(own), spec)
        self._shuns.pop(key, None)
        if "podAntiAffinity" in mapping(spec, "affinity") and (shuns := rules.shuns()[: names.MAX_RULES]):
            self._shuns[key] = shared(shuns)
        self.marks.state(key, rules.marks)
        user = pod.owner.job if pod and pod.owner else name
        self._mount(key, user, [f"{namespace}/{claim}" for claim in claims_of(spec)])

    def tie_pod(self, pod: Pod) -> Pod:
        """It must have been noted, or else it has no ties."""
        key, going = Key("pod", pod.name), pod.deleted_by is not None
        self.stale.pop(key, None)
        marks = self.marks.of(key)
        borne = [
            mark.name for mark in marks if mark.use == "affinity" or (mark.use == "spread" and not going)
        ]
        mounts = [tie for tie in self._exclusive(key) if not (going and tie.label == ELSEWHERE)]
        shuns = (*self._shuns.get(key, ()), *mounts)
        ties = shared(Ties((*borne, *(tie.mark for tie in mounts)), shuns)) if borne or shuns else None
        budgets = tuple(mark.name for mark in marks if mark.use == "budget")
        return pod if (ties, budgets) == (pod.ties, pod.budgets) else replace(pod, ties=ties, budgets=budgets)

    def tie_job(
        self, spec: JobSpec, templates: Mapping[str, Template], gpu_classes: Container[str]
    ) -> JobSpec:
        namespace, _, name = spec.name.partition("/")
        keys = [Key("job", spec.uid, task.name) for task in spec.tasks]
        self.forget_job(spec.uid, but=keys)
        self._tasks[spec.uid], stated = keys, []
        for key, task in zip(keys, spec.tasks, strict=True):
            written, admitted, _ = templates[task.name]
            own = dict(labels(mapping(written, "metadata", "labels"))) | (
                {} if spec.adopted else _added(name, task)
            )
            rules = PodRules(namespace, own, written["spec"], admitted)
            stated.append(rules.all())
            self.marks.place(key, (namespace, tuple(own.items())))
            self.marks.state(key, rules.marks)
            mounts = [f"{namespace}/{claim}" for claim in claims_of(written["spec"])]
            self._mount(key, spec.uid, [*mounts, *device_claims.named(namespace, written["spec"])])
        tasks = []
        for key, task, ties in zip(keys, spec.tasks, stated, strict=True):
            try:
                ties = replace(ties, volumes=self._volumes(key, namespace, templates[task.name], gpu_classes))
            except (Invalid, Unusable) as error:
                if not spec.invalid:
                    lacking = isinstance(error, Unusable)
                    spec = replace(
                        spec, invalid=f"task {task.name}: {error}", lacks="Volume" if lacking else ""
                    )
            mounts_alone = self._exclusive(key, several=task.replicas > 1)
            borne = (mark.name for mark in self.marks.of(key) if mark.use != "budget")
            ties = replace(
                ties, marks=(*borne, *(t.mark for t in mounts_alone)), shuns=(*ties.shuns, *mounts_alone)
            )
            tasks.append(task if ties == _NONE else replace(task, ties=ties))
            self.stale.pop(key, None)
        return replace(spec, tasks=tuple(tasks)) if any(task.ties for task in tasks) else spec

    def forget_job(self, uid: str, but: Container[Key] = ()) -> None:
        for key in self._tasks.pop(uid, ()):
            if key not in but:
                self.marks.place(key, None)
                self.marks.state(key, ())
                self._mount(key, uid, [])
                self._unbound.discard(key)
                self.stale.pop(key, None)

    def _volumes(
        self, key: Key, namespace: str, template: Template, gpus: Container[str]
    ) -> tuple[Volume, ...]:
        """Raises Unusable or Invalid."""
        spec, storage, found = template.written["spec"], self._storage, list[Volume]()
        new = {
            f"of the volume {volume.get('name')}": read_claim({"spec": mapping(one, "spec")})
            for volume in mappings(spec.get("volumes"))
            if (one := mapping(volume, "ephemeral", "volumeClaimTemplate"))
        }
        if template.workspace and f"{namespace}/{template.workspace[0]}" not in storage.claims:
            new[template.workspace[0]] = template.workspace[1]
        self._unbound.discard(key)
        for name in dict.fromkeys((*claims_of(spec), *new)) if self.sees_claims else ():
            claim = new.get(name) or storage.claims.get(f"{namespace}/{name}")
            self._unbound |= {key} if claim and not claim.bound else set()
            try:
                places = (
                    storage.places_of_new(new[name]) if name in new else storage.places(f"{namespace}/{name}")
                )
            except Unusable as error:
                raise Unusable(f"the claim {name} {error}") from None
            found += (Volume(f"the claim {name}", terms) for terms in places)
        for name in device_claims.named(namespace, spec) if self.sees_claims else ():
            found += self._devices.places(name, gpus)
        return tuple(found)

    def _exclusive(self, key: Key, several: bool = False) -> list[Tie]:
        """For each claim that few can mount, if it has another user. Most have none, and need no mark."""
        user, claims = self._claims.get(key, ("", ()))
        found = []
        for claim in claims:
            users, mode = self._users[claim], self._storage.mode(claim)
            tasks = key.kind == "job" and sum(other.kind == "job" for other in users[user]) > 1
            if mode and (several or tasks or len(users) > 1):
                found.append(
                    Tie(f"the {mode} claim {claim}", ELSEWHERE if mode == "ReadWriteOnce" else ANYWHERE)
                )
        return found

    def _mount(self, key: Key, user: str, claims: list[str]) -> None:
        former, old = self._claims.get(key, (user, ()))
        if (former, old) == (user, tuple(claims)):
            return
        before = {claim: len(self._users.get(claim, ())) > 1 for claim in (*old, *claims)}
        for claim in set(self._claims.pop(key, ("", ()))[1]):
            self._users[claim][former].remove(key)
            if not self._users[claim][former]:
                del self._users[claim][former]
            if not self._users[claim]:
                del self._users[claim]
        for claim in claims:
            self._users.setdefault(claim, {}).setdefault(user, set()).add(key)
            self._claims[key] = user, tuple(claims)
        self._changed(claim for claim, was in before.items() if was != (len(self._users.get(claim, ())) > 1))

    def _changed(self, claims: Iterable[str], unbound: bool = False) -> None:
        keys = [key for claim in claims for own in self._users.get(claim, {}).values() for key in own]
        self.stale.update(dict.fromkeys(sorted([*keys, *(self._unbound if unbound else ())])))

    def _supply(self, setter: Callable[[str, Json | None], None], key: str, obj: Json | None) -> None:
        setter(key, obj)
        self._changed((), unbound=True)

    def _device_claim(self, kind: str, key: str, obj: Json | None) -> None:
        self._changed([f"{kind} {key}"] * self._devices.set(f"{kind} {key}", obj))

    def _budget(self, name: str, obj: Json | None) -> None:
        selector = mapping(obj, "spec").get("selector")
        covers = Selector(label_selector(mapping(selector)), (name.partition("/")[0],))
        self.marks.state(Key("budget", name), [] if selector is None else [Mark(name, (covers,), "budget")])


def _added(job: str, task: Task) -> dict[str, str]:
    """The pods of a gang have one attempt and one run, whatever their numbers turn out to be."""
    common = {
        names.JOB_LABEL: job,
        names.TASK_LABEL: task.name,
        names.ATTEMPT_LABEL: "1",
        names.RUN_LABEL: "1",
    }
    return common | ({names.REPLICA_LABEL: "0"} if task.replicas == 1 else {})
