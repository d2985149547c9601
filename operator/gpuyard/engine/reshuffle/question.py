"""Putting a reshuffle to the solver, and trying its answer on the state as it is by then.

The program knows nodes, capacities and budgets. Cells, devices and claims are narrowed into the nodes
that each pod is offered, and are checked again when the answer is replayed pod by pod.
"""

from dataclasses import dataclass
from itertools import islice
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import SMALL
from gpuyard.engine.cluster.hosts import hosts_in
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Amounts
from gpuyard.engine.placing import candidates, charging, filling, seating, victims
from gpuyard.engine.placing.placement import choices, request_for
from gpuyard.engine.placing.request import PodSet, Request
from gpuyard.engine.plan import Question
from gpuyard.engine.problem import Nodes, Pods, Problem, Running, Solution, Waiting
from gpuyard.engine.reshuffle import greedy
from gpuyard.engine.reshuffle.policy import Policy

MOST_NODES = 96
MOST_RUNNING = 256


@dataclass(frozen=True, slots=True)
class _Frame:
    policy: Policy
    scope: int
    touched: int
    budgets: dict[str, int]


def pending(state: State, subject: Unit | Account) -> bool:
    return any(asked.subject is subject for asked in state.asked.values())


def plain(unit: Unit) -> bool:
    """Whether the program can tell a good placement of it from a bad one."""
    job = unit.job
    shaped = job.spec.required_level or job.spec.preferred_level
    return not (shaped or job.sociable or job.shares)


def ask(state: State, policy: Policy, touched: int) -> bool:
    """Hand the question out, unless it has nothing to choose. `touched` are the hosts of greedy's plan."""
    scope = _scope(state, policy, touched)
    hosts = list(hosts_in(state.layout.hosts, scope))
    if len(hosts) > MOST_NODES:
        return False
    there = dict.fromkeys(seat.unit for host in hosts for seat in host.seats)
    rule = victims.Rule(state, policy.may_stop)
    units = sorted((u for u in there if policy.may_stop(u) or policy.may_move(u)), key=rule.turn)
    units = [unit for unit in units if not state.budgets.forbid([unit])] if state.budgets.needed else units
    units += [one for unit in units if not unit.extra for one in unit.job.extras.values() if one.seats]
    keys = {unit: key for key, unit in enumerate(dict.fromkeys(units))}
    if not 0 < len(keys) <= MOST_RUNNING:
        return False
    policy.running, budgets, pool = list(keys), policy.budgets(), policy.waiting[0][1][0].pool
    if pool and (headroom := policy.team.account(pool).headroom) < inf:
        budgets["borrow"] = int(headroom)
    frame = _Frame(policy, scope, touched, budgets)
    running = tuple(_running(state, frame, unit, keys) for unit in keys)
    waiting = tuple(_waiting(state, frame, key) for key in range(len(policy.waiting)))
    offered = [*(gang.pods for gang in running), *(gang.pods for gang in waiting)]
    names = sorted({name for kinds in offered for pods in kinds for name, _ in pods.requests})
    free = tuple((host.name, tuple((name, max(host.free[name], 0)) for name in names)) for host in hosts)
    problem = Problem(free, running, waiting, state.settings.portability, tuple(sorted(budgets.items())))
    state.questions += 1
    state.asked[state.questions] = policy
    state.plan.questions.append(Question(state.questions, problem))
    return True


def closed_off(state: State, policy: Policy, touched: int) -> int:
    """The hosts that the first waiting pod may use, if no work in question could leave them; else all."""
    (unit, *_), (lead, *_) = policy.waiting[0]
    hosts = filling.allowed(state, request_for(state, unit, policy.in_quota), lead)
    elsewhere = lead.pool.mask & state.layout.healthy & ~hosts if lead.pool else 0
    for host in hosts_in(state.layout.hosts, _scope(state, policy, touched) & hosts if elsewhere else 0):
        for seat in host.seats:
            mounted = elsewhere & candidates.with_volumes(state, seat.unit.job, seat.task)
            if mounted and mounted & candidates.accepting(state, seat.shape, lead.pool):
                return -1
    return hosts


def _scope(state: State, policy: Policy, touched: int) -> int:
    """Greedy's hosts, those cheapest to clear for the first waiting pod, and the roomiest."""
    units, podsets = policy.waiting[0]
    hosts = 0
    for podset in podsets:
        hosts |= podset.pool.mask if podset.pool else 0
    hosts &= state.layout.healthy & ~state.layout.prospects
    lead, pool = podsets[0], podsets[0].pool
    if hosts.bit_count() <= SMALL or pool is None:
        return hosts | touched
    request = request_for(state, units[0], policy.in_quota)
    clearable = _offered(state, request, lead, hosts, touched) & pool.by_unowned.at_least(lead.shape.gpus)
    scope = touched
    for wanted in (clearable, hosts & pool.by_free.at_least(1)):
        tiers = [*(wanted & pool.by_free[size] for size in sorted(pool.by_free, reverse=True))]
        tiers.append(wanted & ~pool.by_free.at_least(1))
        for host in islice((host for tier in tiers for host in hosts_in(state.layout.hosts, tier)), SMALL):
            scope |= host.bit
    return scope


def _offered(state: State, request: Request, podset: PodSet, scope: int, touched: int) -> int:
    hosts = filling.allowed(state, request, podset) & scope
    for claim in state.claims.values():
        if request.meets(claim) and not claim.serves(request.unit.job.spec, podset.shape.task.reservation):
            hosts &= ~claim.mask | touched
    return candidates.usable(state, request, podset, hosts) | (hosts & touched)


def _pods(state: State, frame: _Frame, request: Request, podsets: list[PodSet]) -> tuple[Pods, ...]:
    found = []
    for podset in podsets:
        hosts = _offered(state, request, podset, frame.scope, frame.touched)
        if request.unit.seats and request.in_quota and not any(seat.cell for seat in request.unit.seats):
            hosts = filling.allowed(state, request, podset) & frame.scope & ~state.journal.in_cells
            hosts &= ~podset.pool.needed_whole(podset.pool.count_level) if podset.pool else -1
        names = tuple(host.name for host in hosts_in(state.layout.hosts, hosts))
        found.append(Pods(podset.shape.requests, podset.count, names))
    return tuple(found)


def _uses(frame: _Frame, unit: Unit, sign: int) -> Amounts:
    """What starting the unit (1) or stopping it (-1) takes from the budgets."""
    team, load = unit.job.team, unit.load
    uses = {f"share/{one.name}": load if sign < 0 else 0 for one in team.line}
    if team is frame.policy.team:
        uses |= {f"limit/{name}": sign * amount for name, amount in unit.demand().items()}
        uses["borrow"] = sign * load
    return tuple(sorted((name, amount) for name, amount in uses.items() if amount and name in frame.budgets))


def _running(state: State, frame: _Frame, unit: Unit, keys: dict[Unit, int]) -> Running:
    moves, pods = frame.policy.may_move(unit) and plain(unit), tuple[Pods, ...]()
    if moves:
        request = greedy.move_request(state, unit, list(unit.seats))
        pods = _pods(state, frame, request, next(choices(state, request)))
    own = unit.job.team is frame.policy.team and not frame.policy.in_quota
    ranks = (units[0].order.rank for units, _ in frame.policy.waiting)
    return Running(
        keys[unit],
        victims.weight(state.settings, unit.load),
        unit.job.spec.portability if moves else 0,
        frame.policy.may_stop(unit),
        tuple((seat.host.name, seat.requests) for seat in unit.seats if seat.host.bit & frame.scope),
        pods,
        _uses(frame, unit, -1),
        keys.get(unit.job.gang) if unit.extra else None,
        tuple(key for key, rank in enumerate(ranks) if own and rank > unit.order.rank),
    )


def _waiting(state: State, frame: _Frame, key: int) -> Waiting:
    units, podsets = frame.policy.waiting[key]
    unit = units[0]
    pods = _pods(state, frame, request_for(state, unit, frame.policy.in_quota), podsets)
    weight = victims.weight(state.settings, unit.load)
    return Waiting(key, weight, pods, len(units), frame.policy.in_quota, _uses(frame, unit, 1))


def replay(state: State, policy: Policy, solution: Solution) -> list[Unit] | None:
    """Carry the solution out in the what-if. Returns who starts, or None if it no longer holds."""
    stops = [policy.running[key] for key in solution.stops]
    movers = [(policy.running[key], nodes) for key, nodes in solution.moves]
    if not all(unit.seats and policy.may_stop(unit) for unit in stops):
        return None
    if not all(unit.seats and policy.may_move(unit) for unit, _ in movers):
        return None
    requests = [(greedy.move_request(state, unit, list(unit.seats)), nodes) for unit, nodes in movers]
    for unit in (*stops, *(unit for unit, _ in movers)):
        state.journal.lift_whole(unit)
    queues = [iter([unit for unit in units if unit.line]) for units, _ in policy.waiting]
    started = []
    for key, nodes in solution.starts:
        for unit in islice(queues[key], 1):
            request = request_for(state, unit, policy.in_quota)
            podsets, pools = policy.waiting[key][1], state.layout.pools
            request.pools = {podset.task: podset.pool and pools.get(podset.pool.name) for podset in podsets}
            requests.insert(0, (request, nodes))
            started.append(unit)
    return started if started and all(_pin(state, request, nodes) for request, nodes in requests) else None


def _pin(state: State, request: Request, nodes: Nodes) -> bool:
    if set(request.pools or ()) != {task for task, _ in request.unit.tasks}:
        return False
    for podset, names in zip(next(choices(state, request)), nodes, strict=True):
        allowed, sources = filling.allowed(state, request, podset), charging.sources(state, request, podset)
        if len(names) != podset.count or (podset.shape.gpus and podset.pool is None):
            return False
        for host in map(state.layout.named.get, sorted(names)):
            if not (host and host.bit & allowed and seating.seat(state, request, podset, host, sources)):
                return False
    return True
