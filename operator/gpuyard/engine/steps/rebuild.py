"""Rebuilding hosts, pools and accounts from the configuration, and seating the recorded runs in them.

This is all that a restart or a reconfiguration does, which is why neither stops work that runs: the worst
that happens to it is that no quota covers it any more, and it goes on as a borrower.
"""

from collections.abc import Hashable, Iterator
from math import inf

from gpuyard.engine.cluster import prospects, seen_pods
from gpuyard.engine.cluster.layout import Layout
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import CONFIG
from gpuyard.engine.steps import lost_evictions, nodes, recharge, tallying
from gpuyard.engine.timeline import reservations
from gpuyard.engine.tree import Tree


def update(state: State) -> bool:
    """Bring the layout and the count of pods up to date. False if the slice was spent first."""
    if state.rebuilding is None:
        stale = state.stale_layout or state.now >= state.relayout_at
        stale = stale or bool(state.stale_nodes and not nodes.follow(state))
        if not stale:
            prospects.follow(state)
            stale = bool(state.stale_nodes and not nodes.follow(state))
        if not stale:
            seen_pods.recount(state)
        if stale or state.overdrawn:
            state.rebuilding = _rebuild(state)
    for _ in state.rebuilding or ():
        if state.spent:
            return False
    state.rebuilding, state.overdrawn = None, False
    return True


def _rebuild(state: State) -> Iterator[None]:
    """Yields where it may pause. Nothing else is decided meanwhile."""
    state.stale_layout, state.stale_nodes = False, {}
    layout = Layout(state.flavors.values())
    for node in sorted(state.nodes.values(), key=layout.rank):
        layout.add(node)
        state.journal.work += 4 + len(node.labels) // 16
        yield
    state.prospects = prospects.wanted(state, layout)
    for node in state.prospects.values():
        layout.add(node)
        state.journal.work += 4
        yield
    state.layout, state.relayout_at, state.holds_lost, state.journal.in_cells = layout, inf, True, 0
    state.leaving, state.stuck, state.claims, state.outside, state.lack_room = {}, {}, {}, {}, {}
    state.outside_changed += 1
    state.rebuilds += 1
    state.wakeups.emit(CONFIG)
    _build_accounts(state)
    _inherit_searches(state)
    for seen in state.pods.values():
        seen.role, seen.host = seen_pods.Role.UNCOUNTED, None
        seen.team = seen.account = None
        seen.payer = ""
    for pool in layout.pools.values():
        for member in pool.members:
            member.refresh()
            state.journal.work += 1
            yield
    placed = [job for job in state.jobs.values() if job.gang.run]
    for job in placed:
        recharge.seat_as_borrower(state, job)
        state.journal.work += 2
        yield
    pods, state.stale_pods = list(state.pods.values()), {}
    for at in range(0, len(pods), 1000):
        state.stale_pods.update((s, None) for s in pods[at : at + 1000] if state.pods.get(s.pod.name) is s)
        seen_pods.recount(state)
        yield
    lost_evictions.on_nodes(state, placed)
    reservations.arrange(state)
    yield from recharge.restore_entitlements(state, placed)
    lost_evictions.under_caps(state, placed)
    yield from tallying.recount(state)
    state.stale_jobs.update(state.judging)


def _build_accounts(state: State) -> None:
    names = {*state.teams, *(job.team.name for job in state.jobs.values())}
    state.team_states = {name: state.team(name) for name in sorted(names)}
    for name, team in state.team_states.items():
        team.configure(state.teams.get(name))
        team.hold, team.leaving, team.lacks = None, {}, {}
        state.touch(team)
    state.tree = Tree(state.teams.values())
    for name, team in state.team_states.items():
        team.join([state.team_states[one] for one in state.tree.above(name)])
    state.holds = {job: None for job in state.jobs.values() if job.record.held or job in state.holds}
    for pool in state.layout.pools.values():
        quotas = [(t, q) for t in state.team_states.values() for q in t.spec.quotas if q.flavor == pool.name]
        pool.shape_levels(size for _, q in quotas for size, n in q.cells if n and isinstance(size, int))
        accounts = [team.account(pool) for team, _ in quotas]
        pool.guarded = [at for at in range(pool.count_level) if any(a.promised[at] for a in accounts)]


def _inherit_searches(state: State) -> None:
    """For work that has been tried before: gangs that were told why they wait, and elastic replicas."""
    kinds: dict[str, set[Hashable]] = {}
    for job in state.jobs.values():
        if job.gang.run:
            elastic = (task.name for task in job.spec.tasks if task.replicas > task.min_replicas)
            kinds.setdefault(job.team.name, set()).update((job.shapes[task].rough, 1) for task in elastic)
        elif job.record.reason and not job.record.phase.finished:
            kinds.setdefault(job.spec.team, set()).update((s.rough, pods) for s, pods in job.gang.kind[:1])
    for name, waited in kinds.items():
        for account in state.team(name).accounts.values():
            account.put_off.inherit(state.wakeups, waited, state.now)
