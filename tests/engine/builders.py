"""Short ways to write the engine's values. Unless told otherwise, everything is of the flavor `k80`."""

from dataclasses import replace

from gpuyard.engine.model import (
    Device,
    Flavor,
    JobSpec,
    Level,
    Node,
    Quota,
    Requirement,
    Reservation,
    SchedulingClass,
    Spread,
    Task,
    Team,
    Tie,
    Ties,
    Volume,
)

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
GI = 1 << 30
GUARANTEED = {"scheduling_class": SchedulingClass.GUARANTEED, "portability": 0}
OPPORTUNISTIC = {"scheduling_class": SchedulingClass.OPPORTUNISTIC}


def amounts(gpus=0, cpu=0, memory=0, pods=0):
    """From cores and GiB."""
    values = {GPU: gpus, "cpu": int(cpu * 1000), "memory": int(memory * GI), "pods": pods}
    return tuple(sorted((name, amount) for name, amount in values.items() if amount))


def node(name, gpus, model="k80", **labels):
    has = amounts(gpus, cpu=8 * gpus or 8, memory=32 * gpus or 32, pods=110)
    return Node(name, has, has, tuple(sorted({HOST: name, "model": model, **labels}.items())))


def nodes(count, gpus, model="k80", prefix="n", per_rack=0):
    racks = [{"rack": f"r{index // per_rack}"} if per_rack else {} for index in range(count)]
    return [node(f"{prefix}{index}", gpus, model, **rack) for index, rack in enumerate(racks)]


def with_devices(plain, slices=1, per_group=2, memory=0):
    """The node with an inventory. A device's UUID is `<node>/<card>`, or `<node>/<card>.<slice>`."""
    devices = []
    for index in range(dict(plain.allocatable)[GPU]):
        card, part = divmod(index, slices)
        whole = f"{plain.name}/{card}"
        devices.append(
            Device(
                whole + f".{part}" * (slices > 1), GPU, str(card), whole, f"g{card // per_group}", memory * GI
            )
        )
    return replace(plain, devices=tuple(devices))


def reservation(name, team="", *nodes, flavor="k80", **fields):
    return Reservation(name, flavor, team=team, nodes=nodes, **fields)


def flavor(name="k80", levels=(), **fields):
    return Flavor(name, labels=(("model", name),), topology=tuple(Level(n, n) for n in levels), **fields)


def quota(flavor="k80", gpus=0, cells=None, borrow_limit=None):
    return Quota(flavor, gpus, tuple((cells or {}).items()), borrow_limit)


def team(name, *quotas, gpus=0, cells=None, borrow_limit=None, **fields):
    return Team(name, quotas or (quota("k80", gpus, cells, borrow_limit),), **fields)


def task(replicas=1, gpus=1, name="worker", minimum=None, cpu=1, memory=1, on=None, **fields):
    """`on` is a node's name, several of them, or labels to select."""
    if on is not None:
        wanted = on if isinstance(on, dict) else {"metadata.name": on}
        terms = (Requirement(k, "In", (v,) if isinstance(v, str) else tuple(v)) for k, v in wanted.items())
        fields["affinity"] = (tuple(terms),)
    requests = amounts(gpus, cpu, memory, pods=1)
    return Task(name, requests, GPU if gpus else "", replicas, minimum or replicas, **fields)


def ties(*marks, shuns="", seeks="", spreads="", leans="", by=HOST, volume=None):
    """Each rule names a mark. `volume` is the labels of the nodes that can mount it."""
    terms = (tuple(Requirement(key, "In", (value,)) for key, value in (volume or {}).items()),)
    return Ties(
        marks,
        shuns=(Tie(shuns, by),) if shuns else (),
        seeks=(Tie(seeks, by),) if seeks else (),
        spreads=(Spread(spreads, by),) if spreads else (),
        volumes=(Volume("the claim data", terms),) if volume else (),
        leanings=(Tie(leans, by, -50),) if leans else (),
    )


def job(name, team, *tasks, **fields):
    return JobSpec(name, f"ns/{name}", team, tasks or (task(),), **fields)
