"""What to ask an autoscaler for, and why nothing is asked for a job that waits."""

from collections import Counter
from itertools import chain, islice, product

from gpuyard.engine.cluster import prospects
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import HOSTNAME, Host, hosts_in
from gpuyard.engine.cluster.jobs import Seat
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.matching import NAME
from gpuyard.engine.model import PORT, Terms, Toleration
from gpuyard.engine.plan import Purchase
from gpuyard.engine.wording import count, moment

TERMS = 64
"""A node needs to meet only one term of a selector, so those beyond this many are left out."""
_Needs = tuple[Pool, Terms, tuple[Toleration, ...]]


def purchases(state: State) -> dict[str, list[Purchase]]:
    """By the UID of each job that waits for nodes. A node that several share is the oldest one's."""
    layout, found, asked = state.layout, {}, 0
    for unit in prospects.growing(state):
        alike: dict[_Needs, list[Host]] = {}
        for host in hosts_in(layout.hosts, unit.mask & layout.prospects & ~asked):
            (member,) = host.members.values()
            own = [seat for seat in host.seats if seat.unit is unit]
            alike.setdefault((member.pool, _affinity(own), _tolerations(own)), []).append(host)
        asked |= unit.mask
        found[unit.job.spec.uid] = [_purchase(state, needs, hosts) for needs, hosts in alike.items()]
    return found


def _purchase(state: State, needs: _Needs, hosts: list[Host]) -> Purchase:
    (pool, affinity, tolerations), layout = needs, state.layout
    requests = Counter({pool.resource: hosts[0].capacity[pool.resource]})
    for host in hosts:
        used = {name: has - host.free[name] for name, has in host.capacity.items()}
        requests |= {name: n for name, n in used.items() if name != "pods" and not name.startswith(PORT)}
    large = pool.by_size.at_least(requests[pool.resource]) & layout.healthy & ~layout.prospects
    there = hosts_in(layout.hosts, large & (layout.matching(affinity) if affinity else -1))
    idle = sum(
        not any(s.gpus and s.unit.started for s in host.seats) and _unused(host, pool) for host in there
    )
    terms = pool.name, len(hosts), tuple(sorted(requests.items())), affinity, tolerations
    return Purchase(*terms, prospects.may_add(layout, pool), idle)


def _unused(host: Host, pool: Pool) -> bool:
    return not (host.leaving or host.members[pool.resource].shared) and host.members[pool.resource].sound


def _affinity(seats: list[Seat]) -> Terms:
    selectors: dict[Terms, None] = {}
    for seat in seats:
        ties = seat.unit.job.ties.get(seat.task)
        selectors |= dict.fromkeys(
            (seat.shape.task.affinity, *(v.terms for v in (ties.volumes if ties else ())))
        )
    terms = (tuple(chain(*choice)) for choice in product(*filter(None, selectors)))
    # A term that names nodes can't be met by a new one, and one that rules some out always is.
    named = (NAME, HOSTNAME)
    possible = (
        t for t in islice(terms, TERMS**2) if all(n.key not in named or n.operator != "In" for n in t)
    )
    found = tuple(tuple(need for need in term if need.key not in named) for term in islice(possible, TERMS))
    return found if all(found) else ()


def _tolerations(seats: list[Seat]) -> tuple[Toleration, ...]:
    first, *others = (
        seat.shape.task.tolerations for seat in seats if seat.gpus or not any(s.gpus for s in seats)
    )
    return tuple(one for one in first if all(one in theirs for theirs in others))


def why_none(state: State, line: EqualJobs) -> list[str]:
    """For a line that lacks nodes, on flavors that can grow."""
    job = line.head.job
    notes = [f"{one.message}, and are asked for again at {moment(one.until)}" for one in job.stockouts]
    for pool in line.pools if not notes else ():
        if (terms := pool.flavor.autoscale) and not (line.may_own and line.eligible and not line.head.extra):
            notes.append(f"{pool.name} nodes are added only for gangs in quota")
        elif terms:
            left = prospects.unasked(state.layout, pool, prospects.claimed(state))
            notes.append(f"{pool.name} can add {left} of its {count(terms.max_nodes, 'node')}")
    return notes
