"""Kueue's cohorts as departments. One that is only named, with no object, becomes one too."""

from collections.abc import Mapping
from typing import Any

from gpuyard.api.kinds import VirtualCluster
from gpuyard.importers.kueue.quotas import Quotas
from gpuyard.importers.kueue.teams import weight_of
from gpuyard.importers.source import Field
from gpuyard.importers.translation import Translation, filled


def named_cohorts(queues: Mapping[str, Field], cohorts: Mapping[str, Field]) -> dict[str, Field]:
    """Each with its object, or else with a field that names it."""
    mentions = [queue["spec"].either("cohortName", "cohort") for queue in queues.values()]
    mentions += [cohort["spec"].either("parentName", "parent") for cohort in cohorts.values()]
    return {field.text(): field for field in mentions if field.text("")} | dict(cohorts)


def add_departments(
    out: Translation,
    origins: Mapping[str, Field],
    names: Mapping[str, str],
    quotas: Quotas,
    flavors: Mapping[tuple[str, str], str],
) -> None:
    for name, origin in sorted(origins.items()):
        if names[name] != name:
            origin.approximate(f"the cohort {name} is the department {names[name]}")
        spec: dict[str, Any] = filled(
            parent=names.get(quotas.parent(name)), quotas=quotas.of_cohort(name, flavors)
        )
        if name in quotas.above(name):
            origin.to_do("its parents form a loop, and are ignored until that is mended")
        out.add(
            VirtualCluster, names[name], spec | ({} if origin.path else weight_of(origin["spec"])), origin
        )
