"""Claims that wait for nodes: they get the nodes that come before anyone else can, or give up in time."""

from collections import Counter
from itertools import islice

from gpuyard.engine.cluster import prospects
from gpuyard.engine.cluster.hosts import Host, hosts_in
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import LABELS, NODES, PLACED, ROOM
from gpuyard.engine.lifecycle import runs, transitions
from gpuyard.engine.placing import candidates, ties
from gpuyard.engine.placing.filling import fill
from gpuyard.engine.placing.placement import fits_free, request_for
from gpuyard.engine.placing.request import PodSet
from gpuyard.engine.record import Stockout
from gpuyard.engine.wording import duration

TRIED = 16
"""How many nodes with enough idle GPUs are tried in place of one prospect."""
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0


def follow(state: State) -> None:
    if state.wakeups.over(state.grown):
        with state.journal.uncounted():
            for unit in prospects.growing(state):
                _take_what_is_there(state, unit)
        # Where promises are short, an admission too can change which node may be taken.
        pools = (pool for pool in state.layout.pools.values() if pool.flavor.autoscale)
        delicate = any(pool.small or pool.short_of_cells for pool in pools)
        state.grown = state.wakeups.wait(NODES, LABELS, ROOM, *([PLACED] if delicate else []))
    for unit in prospects.growing(state):
        job, awaited = unit.job, unit.job.record.scale_up
        if job.no_nodes or awaited is None or state.now >= awaited.due:
            _give_up(state, unit)
        else:
            state.wake(job, awaited.due)


def _take_what_is_there(state: State, unit: Unit) -> None:
    layout = state.layout
    idle = sum(pool.by_free.pods(1, ~layout.prospects) for pool in layout.pools.values())
    lacking = [seat.gpus for seat in unit.seats if seat.host.bit & layout.prospects]
    if not lacking or idle < min(lacking):
        return
    moved = [unit] if idle >= sum(lacking) and _anew(state, unit) else _node_by_node(state, unit)
    if not moved:
        return
    awaited = {one: one.job.record.scale_up for one in moved}
    runs.enact(state, "a node has come for it")  # once for all, as it costs as much as the gang is large
    for one, scale_up in awaited.items():
        if one.mask & layout.prospects:
            runs.save(state, one.job, scale_up=scale_up)


def _anew(state: State, unit: Unit) -> bool:
    with state.journal.trial() as trial:
        state.journal.lift(unit)
        return trial.keep(fits_free(state, unit, in_quota=True))


def _node_by_node(state: State, unit: Unit) -> list[Unit]:
    """Returns the units that have other seats now."""
    moved: list[Unit] = []
    for prospect in hosts_in(state.layout.hosts, unit.mask & state.layout.prospects):
        sharing = list({seat.unit: None for seat in prospect.seats})
        choices = (sharing, [unit]) if len(sharing) > 1 else (sharing,)
        moved += next((units for units in choices if _onto_a_node(state, units, prospect)), [])
    return moved


def _onto_a_node(state: State, units: list[Unit], prospect: Host) -> bool:
    """Those that share it may share a cell too, and then can move only together."""
    (member,) = prospect.members.values()
    pool, seats = member.pool, [seat for seat in prospect.seats if seat.unit in units]
    hosts = pool.by_free.at_least(sum(seat.gpus for seat in seats) or 1)
    for seat in seats:
        hosts &= candidates.accepting(state, seat.shape, pool if seat.gpus else None)
        hosts &= candidates.with_volumes(state, seat.unit.job, seat.task)
    for host in islice(hosts_in(state.layout.hosts, hosts), TRIED):
        with state.journal.trial() as trial:
            for seat in seats:
                state.journal.vacate(seat)
            moved = (_seat(state, [seat for seat in seats if seat.unit is unit], host) for unit in units)
            if trial.keep(all(moved)):
                return True
    return False


def _seat(state: State, old: list[Seat], host: Host) -> bool:
    unit, pods, (member,) = old[0].unit, Counter(seat.task for seat in old), old[0].host.members.values()
    shapes, request = unit.job.shapes, request_for(state, unit, True)
    podsets = [
        PodSet(task, shapes[task], pods[task], member.pool if shapes[task].gpus else None)
        for task, _ in unit.tasks
        if pods[task]
    ]
    request.paid = {seat.cell.level if seat.cell else member.pool.count_level for seat in old if seat.gpus}
    return fill(state, request, podsets, host.bit) is None and ties.acceptable(state, request)


def _give_up(state: State, unit: Unit) -> None:
    """What has come is left empty, for others or for the autoscaler to take away."""
    job, record = unit.job, unit.job.record
    waited = (
        duration(round(record.scale_up.due - record.scale_up.since, 3)) if record.scale_up else "its time"
    )
    hosts = hosts_in(state.layout.hosts, unit.mask & state.layout.prospects)
    lacking = Counter(member.pool.name for host in hosts for member in host.members.values())
    said = f" ({job.notes['nodes']})" if job.notes.get("nodes") else ""
    failed = {
        name: f"{n} of its {name} nodes did not come within {waited}{said}" for name, n in lacking.items()
    }
    if job.no_nodes:
        failed = {job.no_nodes[0]: f"its {job.no_nodes[0]} nodes could not be had ({job.no_nodes[1]})"}
    stockouts = {one.flavor: one for one in record.stockouts}
    for flavor, message in failed.items():
        times = stockouts[flavor].count + 1 if flavor in stockouts else 1
        pause = min(FIRST_PAUSE * 2.0 ** min(times - 1, 64), LONGEST_PAUSE)
        stockouts[flavor] = Stockout(flavor, times, state.now + pause, message)
    job.update(stockouts=tuple(stockouts.values()))
    transitions.end(state, job, transitions.NO_NODES, "; ".join(failed.values()))
