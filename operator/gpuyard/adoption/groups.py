"""One group of a LeaderWorkerSet: a gang of gated pods, whose workers may come only once its leader runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from gpuyard.adoption.expressions import Scope, at
from gpuyard.adoption.gangs import Gang, queues_itself
from gpuyard.adoption.members import Member, footprint, template_of, ties_of
from gpuyard.adoption.pod_sets import alone
from gpuyard.adoption.table import GROUPED, Groups
from gpuyard.adoption.workload import specify, within_its_task
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping

_LEADER, _WORKER = "leader", "worker"


def group_of(pod: Json) -> tuple[str, str, str] | None:
    """From a pod's metadata: the kind and the name of its set, and the name of its group."""
    labels = mapping(pod, "labels")
    for kind, terms in GROUPED.items():
        if terms.name_label in labels and terms.group_label in labels and queues_itself(pod):
            name = labels[terms.name_label]
            return None if names.GANG_LABEL in labels else (kind, name, f"{name}-{labels[terms.group_label]}")
    return None


def queues_its_groups(terms: Groups, obj: Json) -> bool:
    return names.TEAM_LABEL in mapping(at(obj, terms.worker_template), "metadata", "labels")


@dataclass
class Group(Gang):
    @classmethod
    def of(cls, kind: str, name: str, obj: Json | None, members: list[Member], stand_in: str) -> Self | None:
        """`obj` is its set, if that is known."""
        workload = cls.gather(members, stand_in)
        if workload is None:
            return None
        workload.kind, terms = kind, GROUPED[kind]
        tasks = workload.count(name, terms.size_annotation)
        leader = next((pod for pod in workload.members if pod.live and workload._leads(pod)), None)
        if obj and leader:
            with suppress(Invalid):
                tasks = list(workload._foreseen(terms, obj, leader)) or tasks
        specify(workload, tasks)
        return workload

    def _leads(self, pod: Member) -> bool:
        return mapping(pod.meta, "labels").get(GROUPED[self.kind].member_label) == "0"

    def _foreseen(self, terms: Groups, obj: Json, leader: Member) -> Iterator[Json]:
        """Its tasks, if the workers can't be waited for."""
        scope, labels = Scope(obj), leader.meta["labels"]
        topology_key = scope.read(terms.exclusive.topology_key, str)
        if self.size < 2 or not (topology_key or scope.read(terms.leader_first, bool)):
            return
        self.piecemeal = True
        self.missing = "" if leader.waiting else self.missing
        written, key_label = mapping(at(obj, terms.worker_template)), terms.exclusive.key_label
        shared = {
            key: labels[key] for key in (terms.name_label, terms.group_label, key_label) if key in labels
        }
        spec = footprint(mapping(written, "spec")) | ties_of(mapping(written, "spec"))
        worker = template_of({"labels": mapping(written, "metadata", "labels") | shared}, spec)
        if topology_key:
            worker = alone(worker, topology_key, key_label, labels.get(key_label, ""))
        yield {"name": _LEADER, "template": template_of(leader.meta, leader.spec | leader.ties)}
        yield {"name": _WORKER, "replicas": self.size - 1, "template": worker}

    def task_of(self, pod: Member, spec: JobSpec | None) -> str | None:
        if spec and any(task.name == _LEADER for task in spec.tasks):
            return within_its_task(pod, _LEADER if self._leads(pod) else _WORKER, spec)
        return super().task_of(pod, spec)
