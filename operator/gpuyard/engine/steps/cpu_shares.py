"""Demoting work without GPUs once the CPU and memory that it uses go with other teams' GPUs."""

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import charging

WHY = "it has no GPUs, and the CPU and memory that it uses now go with other teams' GPUs"


def enforce(state: State) -> None:
    """Its team has taken up the GPUs that stood for them, or more has been promised. The lowest go first."""
    for pool in state.layout.pools.values():
        for name in sorted(charging.beyond_their_share(pool, pool.without_gpus)):
            for unit in reversed(list(state.team(name).owners)):
                if unit.job.gpuless and unit.in_quota and any(s.host.bit & pool.mask for s in unit.seats):
                    if name not in charging.beyond_their_share(pool, pool.without_gpus):
                        break
                    state.journal.demote(unit)
                    runs.enact(state, WHY)
        if _lacking(pool):
            _give_way_to_cells(state, pool)


def _lacking(pool: Pool) -> int:
    """Sub-node cells, each of which needs its share of one node."""
    return sum([max(-pool.slack(level), 0) for level in pool.guarded if level > pool.node_level])


def _give_way_to_cells(state: State, pool: Pool) -> None:
    on: dict[Host, dict[Unit, None]] = {}
    for name in sorted(+pool.without_gpus):
        for unit in (unit for unit in reversed(state.team(name).owners) if unit.job.gpuless):
            for seat in (seat for seat in unit.seats if seat.host.bit & pool.mask):
                on.setdefault(seat.host, {})[unit] = None
    for host in sorted(on, key=lambda host: host.rank):
        lacking = _lacking(pool)
        with state.journal.uncounted(), state.journal.trial():
            for unit in on[host] if lacking else ():
                state.journal.demote(unit)
                if _lacking(pool) < lacking:
                    runs.enact(state, WHY)
                    break
