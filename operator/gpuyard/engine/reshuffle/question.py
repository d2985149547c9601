"""Putting a reshuffle to the solver, and trying its answer on the state as it is by then.

The program knows nodes, capacities and budgets. Cells, devices and claims are narrowed into the nodes
that each pod is offered, and are checked again when the answer is replayed pod by pod.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.hosts import hosts_in
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import Asked, State
from gpuyard.engine.model import Amounts
from gpuyard.engine.placing import candidates, charging, filling, seating, victims
from gpuyard.engine.placing.placement import choices, request_for
from gpuyard.engine.placing.request import Part, Request
from gpuyard.engine.plan import Question
from gpuyard.engine.problem import Nodes, Pods, Problem, Running, Solution, Waiting
from gpuyard.engine.reshuffle import greedy

SMALL = 16
"""Up to so many nodes are all put to the solver; of more, so many of each promising sort."""
MOST_NODES = 96
MOST_RUNNING = 256


class Undecided(Exception):
    """The decision waits for an answer from outside: the solver's, or whether the job's pods can be made."""


@dataclass(slots=True)
class Frame(Asked):
    """One question: for whom room is sought, and who may give way."""

    waiting: list[tuple[list[Unit], list[Part]]]
    """Equal waiting units, with the flavors that they would use."""
    may_stop: Callable[[Unit], bool]
    may_move: Callable[[Unit], bool]
    budgets: dict[str, int] = field(default_factory=dict)
    touched: int = 0
    """The hosts of the greedy plan."""
    running: list[Unit] = field(default_factory=list)


def require_vetting(state: State, unit: Unit) -> None:
    """Before the what-if may disturb anyone, the job's pods must be known to be acceptable."""
    job = unit.job
    if (
        not job.spec.needs_vetting
        or unit.extra
        or state.now <= job.vetted_until
        or not greedy.disturbs(state)
    ):
        return
    state.journal.undo()
    if job not in state.vetting:
        state.vetting[job] = unit
        state.plan.vet.append(job.spec.uid)
    raise Undecided


def pending(state: State, subject: Unit | Account) -> bool:
    return any(frame.subject is subject for frame in state.asked.values())


def plain(unit: Unit) -> bool:
    """Whether the program can tell a good placement of it from a bad one."""
    job = unit.job
    shaped = job.spec.required_level or job.spec.preferred_level
    return not shaped and not any(shape.task.apart for shape in job.shapes.values())


def ask(state: State, frame: Frame) -> None:
    """Hand the question out and raise Undecided, unless it has nothing for the solver to choose."""
    scope = _scope(state, frame)
    hosts = list(hosts_in(state.hosts, scope))
    units = dict.fromkeys(seat.unit for host in hosts for seat in host.seats)
    rule = victims.Rule(state.settings, lambda unit, _: True)
    frame.running = sorted((u for u in units if frame.may_stop(u) or frame.may_move(u)), key=rule.rank)
    frame.running += [
        extra for unit in frame.running for extra in unit.job.running_extras() if not unit.extra
    ]
    frame.running = list(dict.fromkeys(frame.running))
    if not frame.running or len(frame.running) > MOST_RUNNING or len(hosts) > MOST_NODES:
        return
    pool = frame.waiting[0][1][0].pool
    if pool and (headroom := frame.team.account(pool).headroom) < inf:
        frame.budgets["borrow"] = int(headroom)
    keys = {unit: key for key, unit in enumerate(frame.running)}
    running = tuple(_running(state, frame, unit, keys, scope) for unit in frame.running)
    waiting = tuple(_waiting(state, frame, key, scope) for key in range(len(frame.waiting)))
    offered = [*(gang.pods for gang in running), *(gang.pods for gang in waiting)]
    names = {name for kinds in offered for pods in kinds for name, _ in pods.requests}
    free = tuple(
        (host.name, tuple((name, max(host.free[name], 0)) for name in sorted(names))) for host in hosts
    )
    problem = Problem(
        free, running, waiting, state.settings.portability, tuple(sorted(frame.budgets.items()))
    )
    key = state.tick()
    state.asked[key] = frame
    state.plan.questions.append(Question(key, problem))
    raise Undecided


def _scope(state: State, frame: Frame) -> int:
    """Greedy's hosts, those cheapest to clear for the first waiting pod, and the roomiest."""
    units, parts = frame.waiting[0]
    hosts = 0
    for part in parts:
        hosts |= part.pool.mask if part.pool else 0
    hosts &= state.healthy
    lead, pool = parts[0], parts[0].pool
    if hosts.bit_count() <= SMALL or pool is None:
        return hosts | frame.touched
    request = request_for(state, units[0], frame.in_quota)
    clearable = _offered(state, frame, request, lead, hosts) & pool.by_unowned.at_least(lead.shape.gpus)
    scope = frame.touched
    for wanted in (clearable, hosts & pool.by_free.at_least(1)):
        tiers = [*(wanted & pool.by_free[size] for size in sorted(pool.by_free, reverse=True))]
        tiers.append(wanted & ~pool.by_free.at_least(1))
        for host in islice((host for tier in tiers for host in hosts_in(state.hosts, tier)), SMALL):
            scope |= host.bit
    return scope


def _offered(state: State, frame: Frame, request: Request, part: Part, scope: int) -> int:
    hosts = filling.allowed(state, request, part) & scope
    for claim in state.claims.values():
        if request.meets(claim) and not claim.serves(request.unit.job.spec, part.shape.task.reservation):
            hosts &= ~claim.mask | frame.touched
    return candidates.usable(state, request, part, hosts) | (hosts & frame.touched)


def _pods(state: State, frame: Frame, request: Request, parts: list[Part], scope: int) -> tuple[Pods, ...]:
    found = []
    for part in parts:
        hosts = _offered(state, frame, request, part, scope)
        if request.unit.seats and request.in_quota and not any(seat.cell for seat in request.unit.seats):
            hosts = filling.allowed(state, request, part) & scope & ~state.journal.in_cells
            hosts &= ~part.pool.needed_whole(part.pool.count_level) if part.pool else -1
        found.append(
            Pods(part.shape.requests, part.count, tuple(h.name for h in hosts_in(state.hosts, hosts)))
        )
    return tuple(found)


def _uses(frame: Frame, unit: Unit, gpus: int, sign: int) -> Amounts:
    """What starting the unit (1) or stopping it (-1) takes from the budgets."""
    team = unit.job.team
    uses = {f"share/{team.name}": gpus if sign < 0 else 0}
    if team is frame.team:
        uses |= {f"limit/{name}": sign * amount for name, amount in unit.demand().items()}
        uses["borrow"] = sign * gpus
    return tuple(sorted((name, amount) for name, amount in uses.items() if amount and name in frame.budgets))


def _running(state: State, frame: Frame, unit: Unit, keys: dict[Unit, int], scope: int) -> Running:
    moves, pods = frame.may_move(unit) and plain(unit), tuple[Pods, ...]()
    if moves:
        request = greedy.move_request(state, unit, list(unit.seats))
        pods = _pods(state, frame, request, next(choices(state, request)), scope)
    own = unit.job.team is frame.team and not frame.in_quota
    return Running(
        keys[unit],
        victims.weight(state.settings, unit.gpus),
        unit.job.spec.portability if moves else 0,
        frame.may_stop(unit),
        tuple((seat.host.name, seat.requests) for seat in unit.seats if seat.host.bit & scope),
        pods,
        _uses(frame, unit, unit.gpus, -1),
        keys.get(unit.job.gang) if unit.extra else None,
        tuple(
            key
            for key, (units, _) in enumerate(frame.waiting)
            if own and units[0].order.rank > unit.order.rank
        ),
    )


def _waiting(state: State, frame: Frame, key: int, scope: int) -> Waiting:
    units, parts = frame.waiting[key]
    unit = units[0]
    pods = _pods(state, frame, request_for(state, unit, frame.in_quota), parts, scope)
    weight = victims.weight(state.settings, unit.gpus)
    return Waiting(key, weight, pods, len(units), frame.in_quota, _uses(frame, unit, unit.gpus, 1))


def replay(state: State, frame: Frame, solution: Solution) -> list[Unit] | None:
    """Carry the solution out in the what-if. Returns who starts, or None if it no longer holds."""
    stops = [frame.running[key] for key in solution.stops]
    movers = [(frame.running[key], nodes) for key, nodes in solution.moves]
    if not all(unit.seats and frame.may_stop(unit) for unit in stops):
        return None
    if not all(unit.seats and frame.may_move(unit) for unit, _ in movers):
        return None
    requests = [(greedy.move_request(state, unit, list(unit.seats)), nodes) for unit, nodes in movers]
    for unit in (*stops, *(unit for unit, _ in movers)):
        state.journal.lift_whole(unit)
    queues = [iter([unit for unit in units if unit.line]) for units, _ in frame.waiting]
    started = []
    for key, nodes in solution.starts:
        for unit in islice(queues[key], 1):
            request = request_for(state, unit, frame.in_quota)
            request.pools = {
                part.task: state.pools.get(part.pool.name) if part.pool else None
                for part in frame.waiting[key][1]
            }
            requests.insert(0, (request, nodes))
            started.append(unit)
    if started and all(_pin(state, request, nodes) for request, nodes in requests):
        return started
    return None


def _pin(state: State, request: Request, nodes: Nodes) -> bool:
    if set(request.pools or ()) != {task for task, _ in request.unit.parts}:
        return False
    for part, names in zip(next(choices(state, request)), nodes, strict=True):
        allowed, sources = filling.allowed(state, request, part), charging.sources(state, request, part)
        if len(names) != part.count or (part.shape.gpus and part.pool is None):
            return False
        for placed, name in enumerate(sorted(names)):
            host = state.host_named.get(name)
            if not (
                host
                and host.bit & allowed
                and seating.seat(state, request, part, host, sources, part.count - placed)
            ):
                return False
    return True
