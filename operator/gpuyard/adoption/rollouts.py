"""Which pods of a Deployment are there to replace others that still run."""

from collections import Counter
from dataclasses import dataclass, field

from gpuyard.adoption.members import Member, controller_of
from gpuyard.intake.lenient import mapping


@dataclass(slots=True)
class _Deployment:
    workloads: Counter[str] = field(default_factory=Counter)
    running: Counter[str] = field(default_factory=Counter)
    """Its pods that have a place, by revision."""


class Rollouts:
    def __init__(self) -> None:
        self._deployments: dict[str, _Deployment] = {}

    def replace(self, old: tuple[str, Member] | None, new: tuple[str, Member] | None) -> list[str]:
        """Each is a pod after its workload's key. Returns the workloads for which `surges` may change."""
        name = next((_revision(entry[1])[0] for entry in (new, old) if entry), "")
        before = set(self._deployments[name].running) if name in self._deployments else set()
        for entry, sign in ((old, -1), (new, 1)):
            if entry and (found := _revision(entry[1]))[0]:
                deployment = self._deployments.setdefault(found[0], _Deployment())
                _add(deployment.workloads, entry[0], sign)
                _add(deployment.running, found[1], sign * bool(entry[1].seat and entry[1].live))
                if not deployment.workloads:
                    del self._deployments[found[0]]
        after = self._deployments.get(name)
        return list(after.workloads) if after and set(after.running) != before else []

    def surges(self, pod: Member) -> bool:
        name, revision = _revision(pod)
        return name in self._deployments and bool(self._deployments[name].running.keys() - {revision})


def _add(counts: Counter[str], key: str, amount: int) -> None:
    counts[key] += amount
    if not counts[key]:
        del counts[key]


def _revision(pod: Member) -> tuple[str, str]:
    """Its Deployment, which names a ReplicaSet after itself and the revision; empty if it has none."""
    owner, revision = controller_of(pod.meta), mapping(pod.meta, "labels").get("pod-template-hash")
    if not (owner and revision and owner["kind"] == "ReplicaSet"):
        return "", ""
    return f"{pod.meta['namespace']}/{owner['name'].removesuffix(revision)}", revision
