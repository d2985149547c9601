"""Shows the engine its nodes, each with the exact devices that flavors assign and that others have claimed.

A node's devices follow from its annotation or ResourceSlices, the flavors and the DeviceClasses. Any of
them may arrive first, so a change to one has the nodes that it concerns worked out again.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.engine.model import Device, Node, Pod, PodPhase
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake import dra
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.device_classes import DeviceClass
from gpuyard.intake.errors import Invalid
from gpuyard.intake.inventory import read_inventory
from gpuyard.intake.lapses import Lapses
from gpuyard.intake.lenient import Json, mapping
from gpuyard.intake.nodes import diagnosed, flavors_of, in_flavor, read_node, true_conditions


@dataclass(slots=True)
class _Machine:
    plain: Node
    conditions: frozenset[str] = frozenset()
    annotation: str | None = None
    inventory: tuple[Device, ...] = ()
    """The last that could be read, so that a bad edit leaves running work counted."""
    fault: str = ""
    told_apart: bool = False
    had_slices: bool = False
    shown: Node | None = None
    claims: dict[str, Pod] = field(default_factory=dict)


class Hardware:
    def __init__(
        self, state: Scheduler, catalog: Catalog, wake: Callable[[], None], bridged_for: float
    ) -> None:
        self._state = state
        self._catalog = catalog
        self._wake = wake
        self._machines: dict[str, _Machine] = {}
        self._lapses = Lapses(bridged_for)
        self._slices: dict[str, dict[str, dra.Slice]] = {}
        self._node_of_slice: dict[str, str] = {}
        self._node_of_pool: dict[tuple[str, str], str] = {}
        self._classes: dict[str, DeviceClass | Invalid] = {}
        self._claims: dict[str, tuple[dra.Address, ...]] = {}
        self._claimants: dict[dra.Address, set[str]] = {}
        self.why_no_dra: Callable[[], str] = lambda: ""
        self.receivers: dict[str, Callable[[str, Json | None], None]] = {
            "Node": self._node,
            "ResourceSlice": self._slice,
            "DeviceClass": self._class,
            "ResourceClaim": self._claim,
        }
        """Each takes an object's key, with its new state or None when it is gone."""

    def review(self, nodes: Iterable[str] | None = None) -> None:
        for name in self._machines if nodes is None else nodes:
            if machine := self._machines.get(name):
                self._show(machine)
        self._wake()

    def recharge(self) -> None:
        """Which teams serve which namespaces may have changed."""
        for machine in self._machines.values() if self._claims else ():
            self._show_claims(machine, machine.claims)

    @property
    def lapsing(self) -> bool:
        """Whether `count_held` must be called again in a while."""
        return bool(self._lapses.open())

    def count_held(self) -> None:
        """Note the devices that pods hold on nodes which offer none. Call it once pods are listed."""
        lacking = {
            (name, resource)
            for name, machine in self._machines.items()
            for resource, amount in machine.plain.allocatable
            if not amount and "/" in resource
        }
        stale = self._lapses.open()
        held = self._lapses.in_use = {}
        for pod in self._state.pods() if lacking else ():
            for resource, amount in (
                pod.requests if pod.bound and not pod.devices and not pod.finished else ()
            ):
                if (pod.node, resource) in lacking:
                    held.setdefault(pod.node, Counter())[resource] += amount
        self.review(sorted(stale | held.keys()))

    def problems(self, name: str) -> list[str]:
        """What keeps a flavor from devices that it should have."""
        flavor = self._catalog.flavors.get(name)
        if flavor is None or flavor.devices.assignment == "Count":
            return []
        if flavor.devices.assignment == "DRA" and (obstacle := self._obstacle(flavor)):
            return [obstacle]
        nodes = [m.shown for m in self._machines.values() if m.shown and in_flavor(flavor, m.plain)]
        if any(n.problem or any(d.resource == flavor.resource_name for d in n.devices) for n in nodes):
            return _undivided(flavor, nodes)  # the engine names the nodes that are out of use
        if flavor.devices.assignment == "DRA":
            kind = f"{flavor.resource_name} of the DeviceClass {flavor.devices.device_class_name}"
            return [f"none of its nodes has a ResourceSlice with a {kind} that has a uuid"]
        return [
            f"none of its nodes lists {flavor.resource_name} in the annotation {names.DEVICES_ANNOTATION}"
        ]

    def _obstacle(self, flavor: FlavorSpec) -> str:
        name = flavor.devices.device_class_name
        if missing := self.why_no_dra():
            return f"spec.devices.assignment: {missing}"
        if name not in self._classes:
            return f"spec.devices.deviceClassName: there is no DeviceClass {name}"
        class_ = self._classes[name]
        return f"DeviceClass {name}: {class_}" if isinstance(class_, Invalid) else ""

    def _node(self, name: str, obj: Json | None) -> None:
        if obj is None:
            self._show_claims(self._machines.pop(name), {})
            self._state.remove_node(name)
            self._lapses.forget(name)
            self._wake()
            return
        plain = read_node(obj)
        annotation = mapping(obj, "metadata", "annotations").get(names.DEVICES_ANNOTATION)
        machine = self._machines.setdefault(name, _Machine(plain))
        news = plain, annotation, true_conditions(obj), dra.tells_cards_apart(obj)
        if (
            machine.shown
            and (machine.plain, machine.annotation, machine.conditions, machine.told_apart) == news
        ):
            return
        machine.plain, machine.annotation, machine.conditions, machine.told_apart, machine.fault = *news, ""
        try:
            machine.inventory = () if annotation is None else read_inventory(annotation)
        except Invalid as error:
            machine.fault = str(error)
        self.review([name])

    def _slice(self, name: str, obj: Json | None) -> None:
        former, new = self._node_of_slice.pop(name, ""), dra.read_slice(obj) if obj else None
        if former:
            self._node_of_pool.pop(self._slices[former].pop(name).pool, None)
            self._node_of_pool |= {other.pool: former for other in self._slices[former].values()}
        if new and new.node:
            self._slices.setdefault(new.node, {})[name] = new
            self._node_of_slice[name] = self._node_of_pool[new.pool] = new.node
        self.review(dict.fromkeys((former, new.node if new else "")))

    def _class(self, name: str, obj: Json | None) -> None:
        self._classes.pop(name, None)
        self._classes |= {name: DeviceClass(obj)} if obj else {}
        self.review()

    def _claim(self, key: str, obj: Json | None) -> None:
        old, new = self._claims.get(key, ()), dra.taken_by_others(obj) if obj else ()
        if old == new:
            return
        for address in set(self._claims.pop(key, ())):
            self._claimants[address].remove(key)
        if new:
            self._claims[key] = new
        for address in new:
            self._claimants.setdefault(address, set()).add(key)
        self.review(sorted({self._node_of_pool.get(address[:2], "") for address in (*old, *new)}))

    def _show(self, machine: _Machine) -> None:
        """As in the engine, a resource goes to the most specific flavor that has some of it on the node."""
        node, problem = machine.plain, ""
        published = dra.current(self._slices.get(node.name, {}).values())
        devices: dict[str, Device] = {}
        owned: set[str] = set()
        known = self._catalog.flavors
        exact = {flavor.resource_name for flavor in known.values() if flavor.devices.assignment != "Count"}
        for flavor in flavors_of(node, known) if exact else ():
            resource = flavor.resource_name
            if resource in owned or resource not in exact:
                continue
            found: Iterable[Device] = ()
            if flavor.devices.assignment == "VisibleDevices":
                found, problem = (d for d in machine.inventory if d.resource == resource), machine.fault
            elif flavor.devices.assignment == "DRA":
                found = self._offered(flavor, published, machine.told_apart)
            elif any(name == resource and n for name, n in (*node.allocatable, *node.capacity)):
                owned.add(resource)
            for device in found:
                owned.add(devices.setdefault(device.uuid, device).resource)
        if devices or problem:
            node = replace(node, devices=tuple(devices.values()), problem=problem)
        slices_gone = machine.had_slices and not published
        machine.had_slices |= bool(published)
        node = diagnosed(self._lapses.bridge(node, slices_gone), machine.conditions, known)
        if node != machine.shown:
            machine.shown = node
            self._state.set_node(node)
        self._show_claims(machine, self._claimed(node.name, published, devices))

    def _offered(self, flavor: FlavorSpec, published: list[dra.Published], told_apart: bool) -> list[Device]:
        name = flavor.devices.device_class_name
        class_ = self._classes.get(name)
        try:
            if isinstance(class_, DeviceClass) and not self._obstacle(flavor):
                return list(dra.offered(published, class_, flavor.resource_name, told_apart))
        except Invalid as error:
            self._classes[name] = error
        return []

    def _claimed(self, node: str, published: list[dra.Published], ours: dict[str, Device]) -> dict[str, Pod]:
        """Each of others' claims, as a pod that holds its devices. No real pod can have such a name."""
        held: dict[str, list[Device]] = {}
        for one in published:
            if (device := ours.get(one.own("uuid"))) and (keys := self._claimants.get(one.address)):
                held.setdefault(f"{min(keys)} (a ResourceClaim on {node})", []).append(device)
        return {
            name: Pod(
                name,
                node,
                tuple(sorted(Counter(device.resource for device in devices).items())),
                phase=PodPhase.RUNNING,
                devices=tuple(device.uuid for device in devices),
            )
            for name, devices in held.items()
        }

    def _show_claims(self, machine: _Machine, claims: dict[str, Pod]) -> None:
        for name in sorted(machine.claims.keys() - claims.keys()):
            self._state.remove_pod(name)
        for pod in claims.values():
            self._state.set_pod(self._catalog.charged(pod))
        machine.claims = claims


def _undivided(flavor: FlavorSpec, nodes: list[Node]) -> list[str]:
    own = [device for node in nodes for device in node.devices if device.resource == flavor.resource_name]
    if flavor.devices.fractions == "Never" or not own or any(device.divisible for device in own):
        return []
    return [
        "spec.devices.fractions has no effect, and only whole GPUs are given out: parts need the feature "
        "gate DRAConsumableCapacity, a driver that shares its devices by their memory alone, and either "
        "nodes of Kubernetes 1.35 or a ResourceSlice for each card"
    ]
