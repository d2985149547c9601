"""Hands a pod the very devices that the engine chose, in place of the extended resource that it asked for."""

import json
from collections.abc import Container, Mapping, Sequence

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.engine.model import Task, Toleration
from gpuyard.engine.record import Spot
from gpuyard.intake.cost import amounts
from gpuyard.kube import Object
from gpuyard.workloads.refusal import Refused

_CLAIM = "gpuyard"
_KINDS = ("initContainers", "containers")
_NO_DEVICES = "void"


def assign(pod: Object, spot: Spot, flavors: Mapping[str, FlavorSpec]) -> Object | None:
    """Changes the pod, though none of its shared parts. Returns the spec of its ResourceClaim, if any."""
    flavor, spec = flavors.get(spot.flavor), pod["spec"]
    if flavor is None and spot.devices:
        raise Refused(f"its flavor {spot.flavor} was deleted before its pods were made")
    shares = _shares(spec, flavor.resource_name if flavor else "")
    wanted = max((share.stop for key in _KINDS for share in shares[key]), default=0)
    offered = {other.resource_name for other in flavors.values()}
    spec |= {key: [_blinded(c, offered) for c in spec[key]] for key in _KINDS if spec.get(key)}
    if flavor and wanted and flavor.devices.assignment == "Count":
        return None
    if not (flavor and wanted):
        # It may land on any node, and not even its own variable may name devices that gpuyard hands out.
        if any(other.devices.assignment == "VisibleDevices" for other in flavors.values()):
            spec |= {key: [_seeing(c, ()) for c in spec[key]] for key in _KINDS if spec.get(key)}
        return None
    if wanted != len(spot.devices):
        raise Refused(f"its flavor {spot.flavor} changed before its pods were made")

    dra = flavor.devices.assignment == "DRA"
    for key in filter(spec.get, _KINDS):
        bare = (_without(container, flavor.resource_name) for container in spec[key])
        spec[key] = [
            _claiming(container, share) if dra else _seeing(container, [spot.devices[n] for n in share])
            for container, share in zip(bare, shares[key], strict=True)
        ]
    assigned = {names.ASSIGNED_ANNOTATION: f"{flavor.resource_name}={','.join(spot.devices)}"}
    pod["metadata"]["annotations"] = (pod["metadata"].get("annotations") or {}) | assigned
    if not dra:
        return None
    ours = {"name": _CLAIM, "resourceClaimName": pod["metadata"]["name"]}
    spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), ours]
    requests = [_request(n, uuid, flavor.devices.device_class_name) for n, uuid in enumerate(spot.devices)]
    return {"devices": {"requests": requests}}


def keep_toleration(pod: Object, task: Task) -> None:
    """Admission may have added one for the resource, which it won't do once that has been taken out."""
    toleration = {"key": task.resource, "operator": "Exists", "effect": "NoSchedule"}
    own = pod["spec"].get("tolerations") or []
    if Toleration(task.resource, "Exists", "", "NoSchedule") in task.tolerations and toleration not in own:
        pod["spec"]["tolerations"] = [*own, toleration]


def _shares(spec: Object, resource: str) -> dict[str, list[range]]:
    """Each container's part of the pod's devices. As with a kubelet, an init container's are used again."""
    shares: dict[str, list[range]] = {key: [] for key in _KINDS}
    taken = 0
    for key in _KINDS:
        for container in spec.get(key) or ():
            resources = container.get("resources") or {}
            count = dict(amounts(resources.get("limits"))).get(resource, 0)
            shares[key].append(range(taken, taken + count))
            if key == "containers" or container.get("restartPolicy") == "Always":
                taken += count
    return shares


def _without(container: Object, resource: str) -> Object:
    resources = dict(container.get("resources") or {})
    for side in filter(resources.get, ("limits", "requests")):
        resources[side] = {name: amount for name, amount in resources[side].items() if name != resource}
    return {**container, "resources": resources}


def _blinded(container: Object, offered: Container[str]) -> Object:
    """CUDA's images ask to see every GPU of the node, and get them unless a device plugin says which."""
    limits = amounts((container.get("resources") or {}).get("limits"))
    served = any(n and (name in offered or "gpu" in name.lower()) for name, n in limits)
    stated = any(v.get("name") == names.VISIBLE_DEVICES_ENV for v in container.get("env") or ())
    return container if served or stated else _seeing(container, ())


def _seeing(container: Object, uuids: Sequence[str]) -> Object:
    """A variable in `env` beats one from `envFrom` or the image."""
    theirs = [v for v in container.get("env") or () if v.get("name") != names.VISIBLE_DEVICES_ENV]
    ours = {"name": names.VISIBLE_DEVICES_ENV, "value": ",".join(uuids) or _NO_DEVICES}
    return {**container, "env": [ours, *theirs]}


def _claiming(container: Object, share: range) -> Object:
    claims = [
        *(container["resources"].get("claims") or ()),
        *({"name": _CLAIM, "request": f"gpu-{n}"} for n in share),
    ]
    return {**container, "resources": container["resources"] | {"claims": claims}} if claims else container


def _request(number: int, uuid: str, device_class: str) -> Object:
    """One request for each device, so that containers can divide them in any way."""
    own = "device.attributes[device.driver]"
    selector = {"cel": {"expression": f'"uuid" in {own} && {own}.uuid == {json.dumps(uuid)}'}}
    return {"name": f"gpu-{number}", "exactly": {"deviceClassName": device_class, "selectors": [selector]}}
