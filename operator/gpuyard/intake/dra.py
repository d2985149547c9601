"""ResourceSlices, DeviceClasses and ResourceClaims, as far as placing pods on exact devices needs them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gpuyard.api import names
from gpuyard.api.units import millis
from gpuyard.engine.model import CARD, Device
from gpuyard.intake.device_classes import DeviceClass
from gpuyard.intake.fractions import MIB
from gpuyard.intake.inventory import UUID
from gpuyard.intake.lenient import Json, mapping, mappings, text

Address = tuple[str, str, str]
"""A driver, a pool and a device's name."""

_CARD = re.compile(r"gpu-(\d+)")


@dataclass(frozen=True, slots=True)
class Published:
    """A device of a ResourceSlice."""

    address: Address
    facts: Json
    """What CEL knows as `device`."""
    tainted: bool
    memory: int
    """0 unless claims may each take some of it."""
    divisible: bool
    alone: bool
    """No other device is in its slice."""
    selected: dict[tuple[str, ...], bool] = field(default_factory=dict)
    """The answers of the classes that have been asked, by their expressions."""

    def own(self, attribute: str) -> str:
        return text(mapping(self.facts, "attributes", self.address[0]).get(attribute))


@dataclass(frozen=True, slots=True)
class Slice:
    node: str
    pool: tuple[str, str]
    generation: int
    devices: tuple[Published, ...]


def read_slice(obj: Json) -> Slice:
    spec = mapping(obj, "spec")
    driver, pool = text(spec.get("driver")), text(mapping(spec, "pool").get("name"))
    devices, listed = [], mappings(spec.get("devices"))
    for device in listed:
        tainted = any(t.get("effect") in ("NoSchedule", "NoExecute") for t in mappings(device.get("taints")))
        address = driver, pool, text(device.get("name"))
        facts, (memory, divisible) = _for_cel(driver, device), _consumable(device)
        devices.append(Published(address, facts, tainted, memory, divisible, len(listed) == 1))
    generation = mapping(spec, "pool").get("generation", 0)
    return Slice(text(spec.get("nodeName")), (driver, pool), generation, tuple(devices))


def _consumable(device: Json) -> tuple[int, bool]:
    """Its memory, and whether any number of parts can have theirs.

    A claim takes all of each capacity that it doesn't name, or else that capacity's default.
    """
    capacity = mapping(device, "capacity")
    policy = mapping(capacity, "memory", "requestPolicy")
    steps = (mapping(policy, "validRange").get(name, 0) for name in ("min", "step"))
    try:
        memory = millis(capacity["memory"]["value"]) // 1000 if device.get("allowMultipleAllocations") else 0
        fine = "validValues" not in policy and not any(1000 * MIB % (millis(step) or 1) for step in steps)
    except (KeyError, TypeError, ValueError):
        return 0, False
    return memory, fine and len(capacity) == 1 and memory >= CARD * MIB


def tells_cards_apart(node: Json) -> bool:
    """Before 1.35, kube-scheduler holds a claim for any device of a slice to what is left of the first.

    A control plane is upgraded before its nodes, so it is at least as new as this one.
    """
    found = re.match(r"v(\d+)\.(\d+)", text(mapping(node, "status", "nodeInfo").get("kubeletVersion")))
    return found is not None and (int(found[1]), int(found[2])) >= (1, 35)


def current(slices: Iterable[Slice]) -> list[Published]:
    """The usable devices of each pool's newest generation, in the order of their numbers."""
    ordered = sorted(slices, key=lambda one: one.generation)
    newest = {one.pool: one.generation for one in ordered}
    found = [device for one in ordered if one.generation == newest[one.pool] for device in one.devices]
    usable = [device for device in found if not device.tainted and re.fullmatch(UUID, device.own("uuid"))]
    return sorted(usable, key=lambda device: (len(device.address[2]), device.address))


def _for_cel(driver: str, device: Json) -> Json:
    shown: Json = {"driver": driver, "attributes": {}, "capacity": {}}
    for part, read in (("attributes", lambda value: value), ("capacity", millis)):
        for name, typed in mapping(device, part).items():
            domain, _, short = name.rpartition("/")
            value = mapping(typed).get("value", next(iter(mapping(typed).values()), None))
            with suppress(ValueError):
                shown[part].setdefault(domain or driver, {})[short] = read(value)
    return shown


def offered(
    published: Iterable[Published], class_: DeviceClass, resource: str, told_apart: bool = False
) -> Iterator[Device]:
    """The devices of a class, as units of a resource. Raises Invalid.

    A MIG resource takes only those of its profile.
    """
    _, is_mig, profile = resource.partition("/mig-")
    for device in published:
        if is_mig and mig_suffix(device.own("profile")) != profile:
            continue
        if class_.expressions not in device.selected:
            device.selected[class_.expressions] = class_.selects(device.facts)
        if device.selected[class_.expressions]:
            uuid, parent, card = device.own("uuid"), device.own("parentUUID"), _CARD.match(device.address[2])
            index = card[1] if card else parent or device.address[2]
            root = text(mapping(device.facts, "attributes", "resource.kubernetes.io").get("pcieRoot"))
            sharing = (device.memory, device.divisible) if told_apart or device.alone else (0, False)
            yield Device(uuid, resource, index, parent or uuid, root, *sharing)


def mig_suffix(profile: str) -> str:
    """A profile such as `1g.10gb+me`, as a resource's name has it."""
    return profile.replace("+", ".")


def taken_by_others(claim: Json) -> tuple[Address, ...]:
    """The devices of an allocated claim. One that gpuyard made has none: its pod counts for them."""
    if names.RUN_LABEL in mapping(claim, "metadata", "labels"):
        return ()
    results = mappings(mapping(claim, "status", "allocation", "devices").get("results"))
    return tuple(
        (text(result.get("driver")), text(result.get("pool")), text(result.get("device")))
        for result in results
        if not result.get("adminAccess")
    )
