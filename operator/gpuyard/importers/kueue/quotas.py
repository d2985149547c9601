"""Kueue's resource groups and cohorts as a team's GPU quotas and its limits on everything else."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard.importers.source import Field
from gpuyard.importers.translation import filled

_ACCELERATOR = re.compile(r".+/.*(gpu|mig-|tpu|npu|gaudi|neuron|ascend).*|gpu\..+/.+", re.IGNORECASE)
_DEVICE_SHARE = re.compile(r"gpu[-_.]?(mem|core)", re.IGNORECASE)
_NATIVE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-\w+")
_BINARY = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


@dataclass(frozen=True)
class Grant:
    """What a queue or cohort has of one resource of one flavor, in thousandths."""

    flavor: str
    resource: str
    nominal: int
    field: Field


class Quotas:
    def __init__(
        self, queues: Mapping[str, Field], cohorts: Mapping[str, Field], gpu_resources: Collection[str]
    ) -> None:
        self._gpu_resources = gpu_resources
        self.grants = {name: list(_grants(queue["spec"])) for name, queue in queues.items()}
        self.cohort_grants: dict[str, list[Grant]] = {}
        self._groups = {name: queue["spec"]["resourceGroups"] for name, queue in queues.items()}
        self._parents = {
            name: c["spec"].either("parentName", "parent").text("") for name, c in cohorts.items()
        }
        self._cohorts = {name: q["spec"].either("cohortName", "cohort") for name, q in queues.items()}
        self._pools: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        for name, grants in self.grants.items():
            self._pool(self._cohorts[name].text("")).update(
                {(g.flavor, g.resource): g.nominal for g in grants}
            )
        for name, cohort in cohorts.items():
            self.cohort_grants[name] = list(_grants(cohort["spec"]))
            self._pool(name).update({(g.flavor, g.resource): g.nominal for g in self.cohort_grants[name]})

    def is_gpu(self, resource: str) -> bool:
        if self._gpu_resources:
            return resource in self._gpu_resources
        return bool(_ACCELERATOR.fullmatch(resource)) and not _DEVICE_SHARE.search(resource)

    def shares(self, queue: str) -> bool:
        return bool(self._cohorts[queue].raw)

    def of(self, queue: str, flavors: Mapping[tuple[str, str], str]) -> dict[str, Any]:
        """The `quotas` and `limits` of its team."""
        grants, cohort = self.grants[queue], self._cohorts[queue]
        quotas = []
        others: dict[str, list[Grant]] = defaultdict(list)
        for grant in grants:
            if self.is_gpu(grant.resource):
                quotas.append(_quota(grant, flavors[grant.flavor, grant.resource], self.shares(queue)))
            elif "/" in grant.resource or _NATIVE.fullmatch(grant.resource):
                others[grant.resource].append(grant)
            else:
                grant.field.drop(f"{grant.resource} is not a resource that pods can request")
        if quotas and not self.shares(queue):
            cohort.approximate("with no cohort the team borrows nothing, but others may borrow its idle GPUs")
        limits = {resource: self._limit(queue, parts) for resource, parts in others.items()}
        if uncovered := [name for name in ("cpu", "memory") if name not in others]:
            self._groups[queue].approximate(
                f"jobs may request any amount of {' and '.join(uncovered)}; "
                "Kueue admits none that requests a resource which its queue doesn't cover"
            )
        return filled(quotas=quotas, limits=limits)

    def cohort(self, queue: str) -> str:
        return self._cohorts[queue].text("")

    def parent(self, cohort: str) -> str:
        return self._parents.get(cohort, "")

    def above(self, cohort: str) -> list[str]:
        found: list[str] = []
        while (cohort := self.parent(cohort)) and cohort not in found:
            found.append(cohort)
        return found

    def of_cohort(self, cohort: str, flavors: Mapping[tuple[str, str], str]) -> list[dict[str, Any]]:
        """The `quotas` of its department. As in Kueue, a whole tree borrows nothing from outside."""
        quotas, top = {}, not self.parent(cohort)
        for grant in self.cohort_grants.get(cohort, ()):
            if self.is_gpu(grant.resource):
                name = flavors[grant.flavor, grant.resource]
                quotas[name] = _quota(grant, name, shares=not top)
            else:
                grant.field.take()
                grant.field.approximate(f"{grant.resource} counts only in the limits of the cohort's teams")
        inside = (
            queue for queue in self.grants if cohort in (self.cohort(queue), *self.above(self.cohort(queue)))
        )
        for grant in (grant for queue in inside for grant in self.grants[queue]) if top else ():
            if self.is_gpu(grant.resource):
                name = flavors[grant.flavor, grant.resource]
                quotas.setdefault(name, {"flavor": name, "gpus": 0, "borrowLimit": 0})
        return list(quotas.values())

    def _limit(self, queue: str, grants: list[Grant]) -> int | str:
        """The most that Kueue would have let it use, over all flavors."""
        total, first = 0, grants[0]
        for grant in grants:
            most, borrowing = grant.nominal, grant.field["borrowingLimit"]
            if self.shares(queue):
                most = self._pool(self._cohorts[queue].raw)[grant.flavor, grant.resource]
                most = min(most, grant.nominal + borrowing.millis()) if borrowing else most
            total += most
        limit = _quantity(total)
        if self.shares(queue):
            first.field.approximate(
                f"{first.resource} is capped at {limit}, the most that it could have with borrowing;"
                " none of it is promised"
            )
        elif len(grants) > 1:
            first.field.approximate(
                f"{first.resource} is capped at {limit}, the sum over {len(grants)} flavors"
            )
        if "/" in first.resource:
            first.field.approximate(
                f"{first.resource} is only capped; if it is a GPU, name it with --gpu-resource"
            )
        return limit

    def _pool(self, cohort: str) -> Counter[tuple[str, str]]:
        """All the quota in the tree that a cohort is part of."""
        return self._pools[[cohort, *self.above(cohort)][-1]]


def _grants(spec: Field) -> Iterator[Grant]:
    seen = set()
    for group in spec["resourceGroups"].items():
        granted = set()
        for flavor in group["flavors"].items():
            for field in flavor["resources"].items():
                grant = Grant(
                    flavor["name"].text(), field["name"].text(), field["nominalQuota"].millis(), field
                )
                if (grant.flavor, grant.resource) in seen:
                    field.fail(f"{grant.resource} of {grant.flavor} is given twice")
                seen.add((grant.flavor, grant.resource))
                granted.add(grant.resource)
                yield grant
        for covered in group["coveredResources"].items():
            if covered.text() not in granted:
                covered.drop(f"no flavor has a quota of {covered.raw}")


def _quota(grant: Grant, flavor: str, shares: bool) -> dict[str, Any]:
    borrowing, lending = grant.field["borrowingLimit"], grant.field["lendingLimit"]
    if lending and lending.millis() < grant.nominal:
        lending.drop("all idle GPUs are lent, and taken back on demand; a Reservation keeps nodes unlent")
    limit = 0 if not shares else _gpus(borrowing) if borrowing else None
    return filled(flavor=flavor, gpus=_gpus(grant.field["nominalQuota"]), borrowLimit=limit)


def _gpus(field: Field) -> int:
    count, fraction = divmod(field.millis(), 1000)
    if fraction:
        field.approximate(f"is rounded down to {count}")
    return count


def _quantity(millis: int) -> int | str:
    count, fraction = divmod(millis, 1000)
    if fraction:
        return f"{millis}m"
    if count < 2**20:
        return count
    return next((f"{count // size}{unit}" for unit, size in _BINARY if count % size == 0), str(count))
