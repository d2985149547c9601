"""The nodes that autoscaled flavors could have. Each is a host like any other, but with no kubelet."""

from collections.abc import Iterator
from itertools import chain, count, islice

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Host, hosts_in
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.layout import Layout
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Flavor, Node, Taint


def growing(state: State) -> list[Unit]:
    """The claims that wait for nodes, oldest first."""
    prospects = state.layout.prospects
    units = [unit for unit in state.claimed if unit.mask & prospects] if prospects else []
    return sorted(units, key=lambda u: (u.job.record.scale_up.since if u.job.record.scale_up else 0, u.order))


def may_add(layout: Layout, pool: Pool) -> int:
    most = pool.flavor.autoscale.max_nodes if pool.flavor.autoscale else 0
    return max(most - (pool.mask & ~layout.prospects).bit_count(), 0)


def claimed(state: State) -> int:
    hosts = 0
    for unit in state.claimed if state.layout.prospects else ():
        hosts |= unit.mask
    return hosts & state.layout.prospects


def unasked(layout: Layout, pool: Pool, taken: int) -> int:
    """How many more nodes may be asked for, beside those that are `claimed`."""
    return max(may_add(layout, pool) - (pool.mask & taken).bit_count(), 0)


def open_to(state: State, job: Job, pool: Pool) -> list[Host]:
    """Those that it may ask for, and as many as it could use. The ones that nobody holds come first."""
    layout, taken = state.layout, claimed(state)
    if not pool.mask & layout.prospects or any(one.flavor == pool.name for one in job.stockouts):
        return []
    hosts = hosts_in(layout.hosts, pool.mask & layout.prospects & ~taken)
    ranked = sorted(hosts, key=lambda host: any(one.holder is not job.gang for one in host.claims))
    return ranked[: min(unasked(layout, pool, taken), sum(pods for _, pods in job.gang.tasks))]


def wanted(state: State, layout: Layout) -> dict[str, Node]:
    """Up to each flavor's maximum, and beyond it any that is claimed: its node may be there, unready."""
    pools = [pool for pool in layout.pools.values() if pool.flavor.autoscale]
    if not pools:
        return {}
    claims = [spot.node for unit in state.claimed if unit.run for spot in unit.run.spots]
    holders = (job for job in state.jobs.values() if job.record.held and not job.gang.run)
    held = [spot.node for job in holders if job.record.held for spot, _ in job.record.held.spots]
    found: dict[str, Node] = {}
    for pool in pools:
        if layout.pools_of(_node(pool.flavor, "")) != [pool]:  # Another flavor would get what is bought.
            continue
        prefix = f"{pool.name}/new-"
        needed = {name for name in claims if name.startswith(prefix)}
        kept = (name for name in (*sorted(needed), *held, *state.prospects) if name.startswith(prefix))
        names = _distinct(chain(kept, (f"{prefix}{number}" for number in count(1))))
        for name in islice(names, max(may_add(layout, pool), len(needed))):
            found[name] = _node(pool.flavor, name)
    return found


def follow(state: State) -> None:
    """Have prospects added or removed, after nodes have come or gone, or claims have."""
    layout, taken = state.layout, claimed(state)
    for pool in layout.pools.values():
        enough = max(may_add(layout, pool), (pool.mask & taken).bit_count())
        if pool.flavor.autoscale and (pool.mask & layout.prospects).bit_count() != enough:
            old, state.prospects = state.prospects, wanted(state, layout)
            state.stale_nodes.update(dict.fromkeys(sorted(old.keys() ^ state.prospects.keys())))
            return


def _distinct(names: Iterator[str]) -> Iterator[str]:
    seen: set[str] = set()
    for name in names:
        if name not in seen:
            seen.add(name)
            yield name


def _node(flavor: Flavor, name: str) -> Node:
    """It is taken to have the taints that its flavor tolerates."""
    assert flavor.autoscale is not None
    lasting = (one for one in flavor.tolerations if one.key and one.effect != "PreferNoSchedule")
    taints = tuple(Taint(one.key, one.value, one.effect or "NoSchedule") for one in lasting)
    return Node(name, flavor.autoscale.node, labels=flavor.labels, taints=taints)
