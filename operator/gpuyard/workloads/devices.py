"""Hands a pod the very devices that the engine chose, in place of the extended resource that it asked for."""

import json
from collections.abc import Container, Mapping, Sequence

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.engine.model import CARD, Device, Task, Toleration, in_gpus
from gpuyard.engine.record import Spot
from gpuyard.intake.cost import amounts
from gpuyard.intake.fractions import MIB, memory_of
from gpuyard.kube import Object
from gpuyard.workloads.frameworks import keeping_to
from gpuyard.workloads.refusal import Refused

_CLAIM = "gpuyard"
_KINDS = ("initContainers", "containers")
_NO_DEVICES = "void"


def assign(
    pod: Object, spot: Spot, flavors: Mapping[str, FlavorSpec], cards: Sequence[Device]
) -> Object | None:
    """Changes the pod, though none of its shared parts. Returns the spec of its ResourceClaim, if any.

    `cards` are those of its node.
    """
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
    memory = {
        card.uuid: memory_of(spot.part or CARD, card.memory) for card in cards if card.uuid in spot.devices
    }
    if spot.part and not (
        flavor.devices.fractions != "Never" and memory and (not dra or all(memory.values()))
    ):
        raise Refused(f"its card on {spot.node} could no longer be shared when its pods were made")
    for key in filter(spec.get, _KINDS):
        bare = [_without(container, flavor.resource_name) for container in spec[key]]
        if spot.part:
            asking = zip(bare, shares[key], strict=True)
            bare = [_restrained(one, spot.part, *memory.values()) if share else one for one, share in asking]
        spec[key] = [
            _claiming(container, share) if dra else _seeing(container, [spot.devices[n] for n in share])
            for container, share in zip(bare, shares[key], strict=True)
        ]
    assigned = {names.ASSIGNED_ANNOTATION: f"{flavor.resource_name}={','.join(spot.devices)}"}
    assigned |= {names.FRACTION_ANNOTATION: str(in_gpus(spot.part))} if spot.part else {}
    pod["metadata"]["annotations"] = (pod["metadata"].get("annotations") or {}) | assigned
    if not dra:
        return None
    ours = {"name": _CLAIM, "resourceClaimName": pod["metadata"]["name"]}
    spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), ours]
    class_ = flavor.devices.device_class_name
    requests = [_request(n, uuid, class_, memory.get(uuid, 0)) for n, uuid in enumerate(spot.devices)]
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


def _restrained(container: Object, part: int, memory: int) -> Object:
    """Ours come first, so that the container's own variables may refer to them."""
    theirs = container.get("env") or []
    ours = keeping_to(part, memory, {variable.get("name") for variable in theirs})
    return {**container, "env": [*({"name": name, "value": value} for name, value in ours.items()), *theirs]}


def _claiming(container: Object, share: range) -> Object:
    claims = [
        *(container["resources"].get("claims") or ()),
        *({"name": _CLAIM, "request": f"gpu-{n}"} for n in share),
    ]
    return {**container, "resources": container["resources"] | {"claims": claims}} if claims else container


def _request(number: int, uuid: str, device_class: str, memory: int) -> Object:
    """One request for each device, so that containers can divide them in any way.

    Of a device that can be shared, even a whole one names its `memory`, since the default may be none.
    """
    own = "device.attributes[device.driver]"
    selector = {"cel": {"expression": f'"uuid" in {own} && {own}.uuid == {json.dumps(uuid)}'}}
    wanted: Object = {"deviceClassName": device_class, "selectors": [selector]}
    wanted |= {"capacity": {"requests": {"memory": f"{memory // MIB}Mi"}}} if memory else {}
    return {"name": f"gpu-{number}", "exactly": wanted}
