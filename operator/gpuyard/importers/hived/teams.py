"""HiveD's virtual clusters as teams with cells, and their pinned cells as Reservations."""

from collections import Counter, defaultdict
from typing import Any

from gpuyard.api.kinds import Reservation, VirtualCluster
from gpuyard.importers.hived.hardware import Chain, Hardware, Pin, identifier
from gpuyard.importers.naming import Names
from gpuyard.importers.source import Field
from gpuyard.importers.translation import Translation, filled

_Shape = tuple[str, str | int]
"""The field that gives a cell its shape, and its value."""
_ONE_GPU: _Shape = ("gpus", 1)


def add_teams(out: Translation, clusters: Field, hardware: Hardware) -> None:
    teams = Names().assign(clusters.entries())
    reservations = Names().assign(hardware.pins)
    unclaimed = dict(hardware.pins)
    for old, cluster in clusters.entries().items():
        cells: dict[str, Counter[_Shape]] = defaultdict(Counter)
        for cell in cluster["virtualCells"].items():
            chain, depth = _find_type(cell["cellType"], hardware)
            cells[chain.flavor][_shape(chain, depth)] += cell["cellNumber"].integer()
            if chain.node_depth < depth < len(chain.types) - 1:
                cell["cellType"].approximate(
                    f"is any {chain.gpus[depth]} GPUs of one node, however they are wired"
                )
        pins = _claim_pins(cluster, hardware, unclaimed)
        for pin in pins.values():
            cells[pin.chain.flavor][_shape(pin.chain, pin.depth)] += 1
        out.add(VirtualCluster, teams[old], _team(cells), cluster)
        if teams[old] != old:
            cluster.approximate(f"is named {teams[old]}")
        cluster.to_do(
            "every namespace may submit, as in HiveD; replace namespaceSelector with its namespaces"
        )
        cluster.approximate(
            "a gang that is not ready in time is requeued, as it is not in HiveD; if its images or data "
            "take long to load, set jobDefaults.waitForPodsReady.timeout"
        )
        for name, pin in pins.items():
            _reserve(out, reservations[name], pin, teams[old])
    for pin in unclaimed.values():
        pin.field.drop("no virtual cluster has this pinned cell")


def _find_type(field: Field, hardware: Hardware) -> tuple[Chain, int]:
    """HiveD goes by the first and last parts of a dotted path."""
    parts = field.text().split(".")
    chain = hardware.chains.get(parts[0])
    if chain is None:
        field.fail(
            f"must begin with the type of a physical cell: {', '.join(hardware.chains) or 'there is none'}"
        )
    for part in parts:
        if part not in chain.types:
            field.fail(f"{part} is not in the chain {'.'.join(chain.types)}")
    return chain, chain.types.index(parts[-1])


def _shape(chain: Chain, depth: int) -> _Shape:
    if depth > chain.node_depth:
        return "gpus", chain.gpus[depth]
    return "level", [*chain.levels, "node"][depth]


def _claim_pins(cluster: Field, hardware: Hardware, unclaimed: dict[str, Pin]) -> dict[str, Pin]:
    claimed = {}
    for cell in (*cluster["pinnedCells"].items(), *cluster["reservedCells"].items()):
        field = cell.either("pinnedCellId", "reservationId")
        name = identifier(field) or field.fail("is required")
        if name not in unclaimed:
            field.fail(
                f"{name} is claimed twice" if name in hardware.pins else f"no physical cell has the id {name}"
            )
        claimed[name] = unclaimed.pop(name)
    return claimed


def _team(cells: dict[str, Counter[_Shape]]) -> dict[str, Any]:
    """HiveD's jobs stay within their cells unless they are opportunistic, and preempt lower priorities."""
    quotas = [
        filled(
            flavor=flavor,
            gpus=shapes.get(_ONE_GPU),
            cells=[
                {shape[0]: shape[1], "count": count} for shape, count in shapes.items() if shape != _ONE_GPU
            ],
        )
        for flavor, shapes in cells.items()
    ]
    return {
        "namespaceSelector": {},
        "quotas": quotas,
        "preemption": {"withinTeam": "Immediate"},
        "jobDefaults": {"schedulingClass": "Guaranteed"},
    }


def _reserve(out: Translation, name: str, pin: Pin, team: str) -> None:
    if not pin.nodes:
        pin.field.approximate(f"it has no node of its flavor, so {team} gets a cell of this size anywhere")
        return
    hardware: dict[str, Any] = {"nodes": pin.nodes}
    if pin.cards:
        hardware = {"devices": [{"node": pin.nodes[0], "cards": pin.cards}]}
        pin.field.approximate(
            "is that many GPUs of this node; for these very cards, set the flavor's devices"
        )
    spec = {"virtualCluster": team, "flavor": pin.chain.flavor, **hardware, "lendIdle": True}
    out.add(Reservation, name, spec, pin.field)
    pin.field.to_do(f"give this cell's jobs reservation: {name}")
