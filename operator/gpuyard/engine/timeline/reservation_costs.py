"""What a reservation is paid with: its team's quota first, then hardware that nobody is promised."""

from collections import Counter
from collections.abc import Container
from operator import gt, sub

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Domain, NodeInFlavor, Pool
from gpuyard.engine.cluster.claims import Claim, ClaimOnNode
from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.wording import count, level_text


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
    members = (host.members[pool.resource] for host in claim.shares)
    for member in sorted(
        members, key=lambda one: [domain.key if domain else () for domain in one.domains[:-1]]
    ):
        _pay_for(claim, pool, member, left, shared)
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


def relieve(claim: Claim, rivals: list[Claim], now: float) -> None:
    """Its cells also pay for what its team's older reservations have in them, if those don't outlast it."""
    assert claim.account is not None
    pool = claim.account.pool
    for rival in rivals:
        if rival.account is claim.account and claim.start <= max(rival.start, now) and rival.end <= claim.end:
            for member in [host.members[pool.resource] for host in rival.shares if host in claim.shares]:
                level = _cell_among(member, claim.cells, rival.cells)
                if level is not None and (domain := member.domains[level]):
                    _bind(rival, level, domain, shared=())


def _cell_among(member: NodeInFlavor, *cells: Container[object]) -> int | None:
    """The level of the widest of those cells that has the node."""
    keys = ((level, domain.key) for level, domain in enumerate(member.domains) if domain)
    return next((key[0] for key in keys if any(key in some for some in cells)), None)


def _pay_for(claim: Claim, pool: Pool, member: NodeInFlavor, left: list[int], shared: set[object]) -> None:
    host = member.host
    node, gpus = pool.node_level, gpus_in(claim, host, pool)
    narrow = sum(left[level] * pool.size[level] for level in range(node + 1, len(left)))
    level = _cell_among(member, shared, claim.cells)
    if level is None and (narrow < gpus or (claim.shares[host].whole and left[node] > 0)):
        level = next((at for at in range(node, -1, -1) if left[at] > 0 and member.domains[at]), None)
        if level is not None:
            left[level] -= 1
    if level is not None and (domain := member.domains[level]):
        for at, freed in _bind(claim, level, domain, shared).items():
            left[at] += freed
        return
    for level in (pool.count_level, *range(node + 1, pool.count_level)):
        taken = min(max(left[level], 0), -(-max(gpus, 0) // pool.size[level]))
        if taken:
            left[level] -= taken
            gpus -= taken * pool.size[level]
            claim.shares[host].paid += ((level, taken),)
            claim.amounts[level] = claim.amounts.get(level, 0) + taken


def _bind(claim: Claim, wide: int, cell: Domain, shared: Container[object]) -> Counter[int]:
    """Let that cell pay for all that the claim has in it. Returns the quota that this frees, by level."""
    freed: Counter[int] = Counter()
    for member in () if (wide, cell.key) in claim.cells else cell.members:
        share = claim.shares.setdefault(member.host, ClaimOnNode())
        paid, share.paid, share.exclusive = Counter(dict(share.paid)), (), True
        if paid:
            freed, claim.amounts = freed + paid, dict(Counter(claim.amounts) - paid)
        for level, domain in enumerate(member.domains):
            if domain and level > wide and (key := (level, domain.key)) in claim.cells:
                del claim.cells[key]
                freed[level] += key not in shared
    claim.cells[wide, cell.key] = wide
    return freed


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
