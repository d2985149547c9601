"""Kueue's ResourceFlavors and Topologies as flavors: one for each GPU resource that a queue has of them."""

import re
from collections.abc import Mapping
from itertools import permutations

from gpuyard.api.flavor import FlavorSpec
from gpuyard.api.kinds import ResourceFlavor
from gpuyard.importers.kueue.quotas import Quotas
from gpuyard.importers.naming import Names
from gpuyard.importers.source import Field
from gpuyard.importers.translation import Translation, filled

_USUAL = FlavorSpec().resource_name


def add_flavors(
    out: Translation, flavors: Mapping[str, Field], topologies: Mapping[str, Field], quotas: Quotas
) -> dict[tuple[str, str], str]:
    """Returns the new name of each pair of a Kueue flavor and a GPU resource."""
    resources = _gpu_resources(flavors, quotas)
    names = Names()
    plain = names.assign(resources)
    renamed = {}
    for old, its_resources in sorted(resources.items()):
        first, *others = sorted(its_resources, key=lambda resource: (resource != _USUAL, resource))
        renamed[old, first] = plain[old]
        renamed |= {(old, other): names.fresh(f"{old}-{other.rpartition('/')[2]}") for other in others}
    used = set()
    for (old, resource), name in renamed.items():
        if flavor := flavors.get(old):
            if name != old:
                flavor["metadata"]["name"].approximate(f"its {resource} is the flavor {name}")
            used.add(flavor["spec"]["topologyName"].text(""))
            out.add(ResourceFlavor, name, _spec(flavor["spec"], resource, topologies), flavor)
    for old in flavors.keys() - resources.keys():
        flavors[old].drop("no ClusterQueue has GPUs of it; jobs without GPUs choose their nodes themselves")
    mixed = {g.flavor for grants in quotas.grants.values() for g in grants if not quotas.is_gpu(g.resource)}
    for old in sorted(flavors.keys() & resources.keys() & mixed):
        if _labels(flavors[old]["spec"]):
            flavors[old]["spec"]["nodeLabels"].approximate(
                "jobs without GPUs are no longer kept to these nodes"
            )
    for name in topologies.keys() - used:
        topologies[name].drop("no flavor with GPUs uses it")
    _note_overlaps(
        [(flavors[old], resource, name) for (old, resource), name in renamed.items() if old in flavors]
    )
    return renamed


def _gpu_resources(flavors: Mapping[str, Field], quotas: Quotas) -> dict[str, set[str]]:
    if not (quotas.grants or any(quotas.cohort_grants.values())):
        for flavor in flavors.values():
            flavor.approximate(f"with no ClusterQueue in the input, its resource is taken to be {_USUAL}")
        return {name: {_USUAL} for name in flavors}
    resources: dict[str, set[str]] = {}
    for grants in (*quotas.grants.values(), *quotas.cohort_grants.values()):
        for grant in grants:
            if quotas.is_gpu(grant.resource):
                resources.setdefault(grant.flavor, set()).add(grant.resource)
                if grant.flavor not in flavors:
                    grant.field.to_do(f"the ResourceFlavor {grant.flavor} is not in the input; add it")
    return resources


def _spec(spec: Field, resource: str, topologies: Mapping[str, Field]) -> dict[str, object]:
    spec["nodeTaints"].drop("only the taints that are on the nodes themselves keep jobs away")
    return filled(
        nodeLabels=_labels(spec),
        resourceName=resource,
        tolerations=[toleration.take() for toleration in spec["tolerations"].items()],
        topology=_levels(spec["topologyName"], topologies),
    )


def _labels(spec: Field) -> dict[str, str]:
    return {key: value.text("") for key, value in spec["nodeLabels"].entries().items()}


def _levels(reference: Field, topologies: Mapping[str, Field]) -> list[dict[str, str]]:
    name = reference.text("")
    if name not in topologies:
        if name:
            reference.drop(f"the Topology {name} is not in the input")
        return []
    names = Names("node")
    labels = [level["nodeLabel"].text() for level in topologies[name]["spec"]["levels"].items()]
    return [
        {"name": names.fresh(re.sub(r".*/(.*topology-)?", "", label)), "nodeLabel": label}
        for label in labels
        if label != "kubernetes.io/hostname"
    ]


def _note_overlaps(flavors: list[tuple[Field, str, str]]) -> None:
    """Kueue lets flavors share nodes. Here the one with most labels, then the first by name, has them."""
    for (loser, resource, name), (winner, its_resource, its_name) in permutations(flavors, 2):
        wide, narrow = _labels(loser["spec"]).items(), _labels(winner["spec"]).items()
        if resource == its_resource and (wide < narrow or (wide == narrow and its_name < name)):
            loser["spec"]["nodeLabels"].approximate(
                f"a node's {resource} has one flavor, so {name} loses the nodes that {its_name} selects"
            )
