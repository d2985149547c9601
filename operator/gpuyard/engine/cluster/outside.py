"""Charging GPU pods that bypass the queue to the team whose namespace they are in. None is ever evicted.

They take the team's plain count first, and then whole cells, the narrowest first, since a cell with one
such GPU missing can't be had. What the quota doesn't cover counts against the team's borrowLimit.
"""

from __future__ import annotations

from operator import add, gt
from typing import TYPE_CHECKING

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.hosts import note
from gpuyard.engine.cluster.jobs import for_caps
from gpuyard.engine.cluster.journal import count_caps
from gpuyard.engine.model import CARD

if TYPE_CHECKING:
    from gpuyard.engine.cluster.seen_pods import SeenPod
    from gpuyard.engine.cluster.state import State


def count(state: State, seen: SeenPod, sign: int) -> None:
    host = seen.host
    assert host is not None
    held = [(host.members[name].pool, gpus) for name, gpus in seen.requests if name in host.members]
    if not held:
        return
    note(state.outside, seen, sign)
    team = state.team(seen.payer)
    count_caps(team, "", for_caps(seen.requests), (), sign)
    for pool, gpus in held:
        account = team.account(pool)
        _charge(account, -1)
        account.outside += sign * gpus
        _charge(account, 1)
        account.report()
        taken = map(add, account.used, account.set_aside)
        state.overdrawn |= sign > 0 and any(map(gt, taken, account.promised))
    state.wakeups.freed(team.topics, in_quota=True)
    state.outside_changed += 1


def _charge(account: Account, sign: int) -> None:
    left = account.outside
    account.in_quota += sign * min(left, account.total)
    account.stuck += sign * CARD * max(left - account.total, 0)
    for level in reversed(range(len(account.promised))):
        size = account.pool.size[level] or 1
        taken = min(-(-max(left, 0) // size), account.promised[level])
        account.used[level] += sign * taken
        account.refresh(level)
        left -= taken * size
