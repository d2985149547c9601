"""Fair shares of what is borrowed: who borrows first, and who may lose how much to whom."""

from collections import Counter
from collections.abc import Sequence
from math import floor

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState

_ROUNDING = 1e-9


def share(account: Account, change: int = 0) -> float:
    """The lowest borrows first."""
    return (account.borrowed + change) / account.team.weight


def above(account: Account, floor_share: float) -> int:
    """How many borrowed GPUs the account can lose and still have that share."""
    return floor(account.borrowed - floor_share * account.team.weight + _ROUNDING)


def spare(pool: Pool, floor_share: float) -> dict[Account, int]:
    """The same for each team on the flavor that can lose any."""
    borrowers = (account for account in pool.accounts.values() if account.borrowed)
    return {account: gpus for account in borrowers if (gpus := above(account, floor_share)) > 0}


def ranked(pool: Pool) -> list[Account]:
    return sorted(pool.accounts.values(), key=share)


def lost(account: Account, units: Sequence[Unit]) -> int:
    """The GPUs that it would lose with those units."""
    gone = set(units)
    for unit in units:
        gone.update(() if unit.extra else unit.job.extras.values())
    return sum([seat.gpus for unit in gone for seat in unit.seats if seat.account is account])


def fair(state: State, winner: TeamState, strictly: bool) -> bool:
    """Whether the what-if raises the smaller share of the winner and each loser, or at least keeps it.

    The winner's own may fall only while it stays the largest, or it would win back from others in a circle.
    """
    gained: Counter[Account] = Counter()
    for seat, sign in state.journal.entries:
        if seat.account and not seat.in_quota:
            gained[seat.account] += sign * seat.gpus
    for loser, gpus in gained.items():
        if gpus < 0 and loser.team is winner:
            if share(loser) < share(ranked(loser.pool)[-1]):
                return False
        elif gpus < 0:
            mine = winner.account(loser.pool)
            rise = min(share(loser), share(mine)) - min(share(loser, -gpus), share(mine, -gained[mine]))
            if rise < (_ROUNDING if strictly else -_ROUNDING):
                return False
    return True
