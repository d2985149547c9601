"""What a reservation is paid with: its team's quota first, then hardware that nobody is promised."""

from collections import Counter
from itertools import chain
from operator import gt, sub

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import NodeInFlavor, Pool
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.wording import count, level_text

Paid = dict[Host, list[tuple[int, int]]]
"""For each host that no cell of a node or more pays for: the levels that do, and how much of each."""


def gpus_in(claim: Claim, host: Host, pool: Pool) -> int:
    share = claim.shares[host]
    return host.members[pool.resource].full if share.whole else share.amounts.get(pool.resource, 0)


def names_on(pool: Pool, claims: list[Claim]) -> str:
    return ", ".join(one.reservation.name for one in claims if one.reservation and one.mask & pool.mask)


def pay(claim: Claim, rivals: list[Claim]) -> str:
    """Fill in what the claim takes from its account. Returns what is lacking, if that breaks a promise."""
    account = claim.account
    assert account is not None
    pool = account.pool
    moments = sorted({claim.start, *(rival.start for rival in rivals if rival.start > claim.start)})
    together = [[rival for rival in rivals if rival.start <= at < rival.end] for at in moments]
    left = [min(levels) for levels in zip(*(_unclaimed(account, claims) for claims in together), strict=True)]
    shared = {key for rival in rivals if rival.account is account for key in rival.cells}
    paid: Paid = {}
    members = (host.members[pool.resource] for host in claim.shares)
    for member in sorted(
        members, key=lambda one: [domain.key if domain else () for domain in one.domains[:-1]]
    ):
        _pay_for(claim, pool, member, left, shared, paid)
    for level, taken in chain(*paid.values()):
        claim.amounts[level] = claim.amounts.get(level, 0) + taken
    for claims in together:
        slacks = zip(_slacks(pool, claims), _slacks(pool, [*claims, claim]), strict=True)
        for level, (then, now) in enumerate(slacks):
            if now < min(then, 0):
                others, lacking = names_on(pool, claims), level_text(pool, level, min(then, 0) - now)
                return (
                    f"team {account.team.name}'s quota of {count(account.total, pool.name + ' GPU')} "
                    f"and the unpromised hardware don't cover it: other promises would lack {lacking}"
                    + (f"; the older {others} also stand then" if others else "")
                )
    return ""


def _pay_for(
    claim: Claim, pool: Pool, member: NodeInFlavor, left: list[int], shared: set[object], paid: Paid
) -> None:
    host = member.host
    node, gpus = pool.node_level, gpus_in(claim, host, pool)
    keys = [(level, domain.key) if domain else None for level, domain in enumerate(member.domains)]
    narrow = sum(left[level] * pool.size[level] for level in range(node + 1, len(left)))
    level = next((at for at, key in enumerate(keys) if key in claim.cells or key in shared), None)
    if level is None and (narrow < gpus or (claim.shares[host].whole and left[node] > 0)):
        level = next((at for at in range(node, -1, -1) if left[at] > 0 and keys[at]), None)
        if level is not None:
            left[level] -= 1
    if level is not None and (domain := member.domains[level]):
        for other in () if keys[level] in claim.cells else domain.members:
            claim.shares.setdefault(other.host, ClaimOnNode()).exclusive = True
            _refund(claim, other, level, left, shared, paid)
        claim.cells[keys[level]] = level
        return
    for level in (pool.count_level, *range(node + 1, pool.count_level)):
        taken = min(max(left[level], 0), -(-max(gpus, 0) // pool.size[level]))
        if taken:
            left[level] -= taken
            gpus -= taken * pool.size[level]
            paid.setdefault(host, []).append((level, taken))


def _refund(
    claim: Claim, member: NodeInFlavor, wide: int, left: list[int], shared: set[object], paid: Paid
) -> None:
    """A cell of the `wide` level now pays for that node, so what paid for it before goes back."""
    for level, taken in paid.pop(member.host, ()):
        left[level] += taken
    for level, domain in enumerate(member.domains):
        if domain and level > wide and (key := (level, domain.key)) in claim.cells:
            del claim.cells[key]
            left[level] += key not in shared


def _taken(account: Account, claims: list[Claim]) -> list[int]:
    own = [claim for claim in claims if claim.account is account and claim.reservation]
    levels = list({key: level for claim in own for key, level in claim.cells.items()}.values())
    return [levels.count(at) + sum(c.amounts.get(at, 0) for c in own) for at in range(len(account.promised))]


def _unclaimed(account: Account, claims: list[Claim]) -> list[int]:
    return list(map(sub, account.promised, _taken(account, claims)))


def _slacks(pool: Pool, claims: list[Claim]) -> list[int]:
    """The cell invariant on an empty, healthy cluster from which those reservations are cut out."""
    cut: Counter[NodeInFlavor] = Counter()
    for claim in claims:
        for host, share in claim.shares.items() if claim.team else ():
            if (member := host.members.get(pool.resource)) and member.pool is pool:
                cut[member] += member.full if share.exclusive else gpus_in(claim, host, pool)
    node = pool.size[pool.node_level]
    intact = pool.by_full.at_least(node) & ~mask_of(m.host for m, gpus in cut.items() if m.full - gpus < node)
    whole = [
        sum((domain.mask & intact).bit_count() >= pool.nodes_in[level] for domain in domains.values())
        for level, domains in enumerate(pool.domains[:-1])
    ]
    whole.append(intact.bit_count())
    for size in pool.size[pool.node_level + 1 :]:
        lost = sum(m.full // size - max(m.full - gpus, 0) // size for m, gpus in cut.items())
        whole.append(pool.by_full.pods(size, -1) - lost)
    paying = {claim.account for claim in claims}
    rows = (
        [max(left, 0) for left in _unclaimed(account, claims)] if account in paying else account.promised
        for account in pool.accounts.values()
    )
    unbound = list(map(sum, zip([0] * len(whole), *rows, strict=True)))
    return [whole[level] - pool.need(level, unbound) for level in range(len(whole))]


def dearer(claim: Claim, than: Claim) -> bool:
    """A cell that it gives up is one more to pay for, if its team's jobs or other reservations use it too."""
    if (account := claim.account) is None:
        return False
    shared = {key for other in account.claims if other is not than for key in other.cells}
    left_bound = (than.cells.keys() - claim.cells.keys()) & (account.cells.keys() | shared)
    return bool(left_bound) or any(map(gt, _taken(account, [claim]), _taken(account, [than])))


def deduct(claim: Claim, now: float) -> None:
    """Tell the account that a claim has been laid: the pool no longer has to keep what pays for it."""
    account = claim.account
    if account is None:
        return
    account.set_aside = _taken(account, account.claims)
    active = _taken(account, [other for other in account.claims if other.start <= now])
    account.paid = sum(taken * size for taken, size in zip(active, account.pool.size, strict=True))
    account.report()
    for level in range(len(active)):
        account.refresh(level)
