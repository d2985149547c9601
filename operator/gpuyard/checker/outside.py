"""What a team's GPU pods outside the queue leave of its quotas and limits."""

from dataclasses import replace

from gpuyard.checker.hardware import Hardware, Pool
from gpuyard.engine.model import NODE, Pod, Quota, Team


def less_outside(team: Team, charged: list[Pod], hardware: Hardware) -> Team:
    own = [pod for pod in charged if pod.team == team.name]
    own = [pod for pod in own if any(_gpus(pod, pool) for pool in hardware.pools.values())]
    limits = tuple((name, n - sum(dict(pod.requests).get(name, 0) for pod in own)) for name, n in team.limits)
    quotas = tuple(
        _less(quota, pool, sum(_gpus(pod, pool) for pod in own))
        if (pool := hardware.pools.get(quota.flavor))
        else quota
        for quota in team.quotas
    )
    return replace(team, quotas=quotas, limits=limits)


def _gpus(pod: Pod, pool: Pool) -> int:
    return dict(pod.requests).get(pool.flavor.resource, 0) if pod.node in pool.gpus else 0


def _less(quota: Quota, pool: Pool, held: int) -> Quota:
    """The count goes first, then cell after cell. What may be run in all shrinks by exactly `held`."""
    lost = min(held, quota.gpus)
    count, cells = quota.gpus - lost, dict(quota.cells)
    for shape in sorted(
        cells, key=lambda shape: (pool.gpus_in(shape), isinstance(shape, str) and shape != NODE)
    ):
        while cells[shape] and lost < held and pool.gpus_in(shape):
            cells[shape] -= 1
            lost += pool.gpus_in(shape)
    limit = None if quota.borrow_limit is None else quota.borrow_limit + lost - held
    return (
        Quota(quota.flavor, count, tuple(entry for entry in cells.items() if entry[1]), limit)
        if held
        else quota
    )
