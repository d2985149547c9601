"""The Secrets and ConfigMaps without which a pod can't start."""

from collections.abc import Iterator

from gpuyard.intake.lenient import mapping, mappings, text
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.kube.resources import Resource
from gpuyard.workloads.refusal import Refused

_KINDS = {"secret": resources.SECRETS, "configMap": resources.CONFIG_MAPS}


def required(pod_spec: Object) -> list[tuple[Resource, str]]:
    found = (
        (resource, text(one.get("secretName") or one.get("name")))
        for field, resource in _KINDS.items()
        for one in _references(pod_spec, field)
        if one and not one.get("optional")
    )
    return list(dict.fromkeys(found))


def _references(pod_spec: Object, field: str) -> Iterator[Object]:
    for volume in mappings(pod_spec.get("volumes")):
        yield from (
            mapping(one, field) for one in (volume, *mappings(mapping(volume, "projected").get("sources")))
        )
    for container in (*mappings(pod_spec.get("initContainers")), *mappings(pod_spec.get("containers"))):
        yield from (mapping(one, f"{field}Ref") for one in mappings(container.get("envFrom")))
        yield from (mapping(one, "valueFrom", f"{field}KeyRef") for one in mappings(container.get("env")))


async def must_exist(kube: Client, namespace: str, pod_spec: Object) -> None:
    """Raises Refused. The operator may read neither kind, but a dry run of creating one shows a free name."""
    for resource, name in required(pod_spec):
        try:
            await kube.create(resource, {"metadata": {"name": name}}, namespace, dry_run=True)
        except ApiError as error:  # It exists, or admission doesn't let anyone tell.
            if error.transient:
                raise
        else:
            raise Refused(f"there is no {resource.kind} {name} in the namespace {namespace}")
