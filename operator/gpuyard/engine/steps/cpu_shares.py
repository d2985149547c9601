"""Demoting work without GPUs once the CPU and memory that it uses go with other teams' GPUs."""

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
