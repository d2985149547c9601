"""Putting into words why each job waits.

The cause is the one that the failed attempt recorded; only the numbers are read here. This is apart from
the cycle so that a long queue never delays a start.
"""

from itertools import islice
from math import inf
from operator import attrgetter

from gpuyard.engine import wording
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import Explanations, State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.cluster.wakeups import LABELS, NODES, PLACED, ROOM
from gpuyard.engine.explain import ahead, purchases
from gpuyard.engine.explain.shortage import nodes_text
from gpuyard.engine.faults import naming_the_job
from gpuyard.engine.lifecycle import transitions
from gpuyard.engine.model import CARD, in_gpus
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.placement import place, request_for
from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.timeline import holds
from gpuyard.engine.wording import count, gpus_text, limited, quantity, quota_text

_REWORDED = 32
_RETOLD = (Reason.PREEMPTED, Reason.MOVED, Reason.NODE_LOST, Reason.TIME_LIMIT)
_REASONS = {
    Cause.INVALID: Reason.INVALID_SPEC,
    Cause.NEVER: Reason.NEVER_FITS,
    Cause.PERSON: Reason.USER_AT_LIMIT,
    Cause.NODES: Reason.WAITING_FOR_NODES,
    Cause.CLAIM: Reason.RESERVED,
}


@naming_the_job()
def explain(state: State, now: float, limit: int | None = None) -> list[str]:
    state.now = max(now, state.now)
    words = state.words
    if state.behind:
        return []
    lines = _lines(state, limit)
    for line in lines:
        survey(state, line)
        if (text := _line_text(state, line)) != line.text:
            line.text, words.reworded[line] = text, None
        if line.team.first is line.head:
            words.restated[line.head.job] = None
    ahead.refresh(state, lines)
    changed: list[str] = []
    while len(changed) != limit and (jobs := _next_jobs(words)):
        for job in list(islice(jobs, None if limit is None else limit - len(changed))):
            del jobs[job]
            if _restate(state, job):
                changed.append(job.spec.uid)
    return changed


def _next_jobs(words: Explanations) -> dict[Job, None]:
    """A line's jobs are listed only at its turn, since its words may change many times before that."""
    while words.reworded and not (words.new or words.restated):
        del words.reworded[line := next(iter(words.reworded))]
        words.restated.update(dict.fromkeys(map(attrgetter("job"), line.units)))
    return words.new or words.restated


def _lines(state: State, limit: int | None) -> list[EqualJobs]:
    """Those that wait for another reason now, and a few of those whose numbers may have changed."""
    words = state.words
    if not words.outdated and state.wakeups.over(words.listed):
        words.listed = state.wakeups.wait(PLACED, ROOM, NODES, LABELS)
        words.outdated = [line for team in state.team_states.values() for line in team.queue]
    few = len(words.outdated) if limit is None or len(words.outdated) <= _REWORDED else _REWORDED // 8
    lines = [*islice(words.retried, limit), *(words.outdated.pop() for _ in range(few))]
    for line in lines:
        words.retried.pop(line, None)
    return [line for line in dict.fromkeys(lines) if line.units]


def _restate(state: State, job: Job) -> bool:
    record, unit = job.record, job.gang
    fields: dict[str, object] = {}
    if unit.started:
        _note_extras(state, job)
        fields["message"] = wording.admitted_message(job)
    elif unit.run or record.phase is not Phase.PENDING or record.requeue_at is not None or record.failure:
        return False
    elif unit.line is None and job.bar and not job.spec.invalid and unit.tasks:
        instead = "" if job.bar.waits else "; as a Flexible job it could borrow"
        message = wording.bar_text(job.bar, state.settings.epoch) + instead
        fields |= {"reason": Reason.BUDGET_SPENT, "message": message, "expected_start": None}
    elif unit.line is None:
        message = job.spec.invalid or "spec.tasks: the job has no pods"
        why = Reason(f"WaitingFor{job.spec.lacks}") if job.spec.lacks else Reason.INVALID_SPEC
        fields |= {"reason": why, "message": message, "expected_start": job.spec.lacks_until}
    elif text := (unit.line not in state.words.retried and unit.line.text) or _line_text(state, unit.line):
        reason, message = unit.line.text = text
        message = _with_its_volumes(message, unit, unit.line.head)
        message += ahead.text(unit)
        if record.stop and record.stop.reason in _RETOLD:
            message += f". Attempt {record.attempt} ended: {record.stop.message}"
        fields |= {"reason": reason, "message": message, "expected_start": _expected_start(state, unit)}
    if all(getattr(record, name) == value for name, value in fields.items()):
        return False
    job.update(**fields)
    return True


def _with_its_volumes(message: str, unit: Unit, head: Unit) -> str:
    """A line's words are its head's, and its other jobs have volumes of their own in the same places."""
    for (task, _), (theirs, _) in zip(unit.tasks, head.tasks, strict=True) if unit.job.ties else ():
        if (ties := unit.job.ties.get(task)) and (other := head.job.ties.get(theirs)):
            for own, volume in zip(ties.volumes, other.volumes, strict=True):
                message = message.replace(f"{volume.name} rules out", f"{own.name} rules out")
    return message


def _expected_start(state: State, unit: Unit) -> float | None:
    never = unit.line.never if unit.line else None
    with state.journal.work_for(unit.job.team):
        start = never.claim.start if never and never.claim else holds.expected_start(state, unit)
    state.wake(unit.job, start or inf)
    return start


def _note_extras(state: State, job: Job) -> None:
    waiting = [unit for unit in job.extras.values() if unit.line]
    if job.extras_paused(state.now):
        return
    if not waiting:
        job.notes.pop("lost", None)
    running = sum(unit.started for unit in job.extras.values())
    notes = [f"{count(running, 'replica')} above the minimum"] if running else []
    if waiting and waiting[0].line and (text := _line_text(state, waiting[0].line)):
        notes.append(f"{count(len(waiting), 'more replica')} waiting: {text[1]}")
    job.notes["extras"] = "; ".join(notes)


def _line_text(state: State, line: EqualJobs) -> tuple[Reason, str] | None:
    quota, borrow = line.never or line.quota_miss, None if line.never else line.borrow_miss
    if quota is None:
        return None
    if quota.cause is Cause.QUOTA and (bar := line.head.job.bar) and borrow:
        spent, more = wording.bar_text(bar, state.settings.epoch), _text(state, line, borrow, False)
        return Reason.BUDGET_SPENT, f"{spent}, so it only borrows, after everyone else: {more}"
    if quota.cause is Cause.QUOTA and not line.may_own:
        if borrow is None:
            return None
        notes = purchases.why_none(state, line) if borrow.cause is Cause.NODES else ()
        return _reason(borrow), "; ".join((f"it only borrows: {_text(state, line, borrow, False)}", *notes))
    reason, message = _reason(quota), _text(state, line, quota, True)
    if borrow and quota.cause in (Cause.QUOTA, Cause.CELLS, Cause.CLAIM):
        if borrow.cause is not Cause.CLAIM or borrow.claim is not quota.claim:
            message += f"; it can't borrow: {_text(state, line, borrow, False)}"
        if borrow.claim and borrow.claim.reservation:
            reason = Reason.RESERVED
    elif not line.may_borrow and line.gpus and not line.never and _fits(state, line.head, None):
        message += "; as a Flexible job it would borrow and start now"
    lacks_nodes = quota.cause is Cause.NODES or (borrow and borrow.cause is Cause.NODES and not line.eligible)
    if lacks_nodes and (notes := purchases.why_none(state, line)):
        message = "; ".join((message, *notes))
        reason = Reason.WAITING_FOR_SCALE_UP if line.head.job.stockouts else reason
    if quota.budget:
        message += f"; the disruption budget {quota.budget} keeps the pods that would have to go"
    if line.head.job.record.unbindable:
        message += "; kube-scheduler refused its last pods, so it evicts nobody until it has been bound, "
        message += f"or you {transitions.REVIVE}"
    if not line.never and (other := _other_flavor(state, line)):
        message += f"; {other} would start now"
    return reason, message


def _reason(miss: Miss) -> Reason:
    held = miss.claim and miss.claim.holder
    return Reason.WAITING_FOR_QUOTA if held or miss.cause not in _REASONS else _REASONS[miss.cause]


def _fits(state: State, unit: Unit, flavor: str | None, in_quota: bool = False) -> bool:
    request = request_for(state, unit, in_quota)
    if flavor:
        shapes, pool = unit.job.shapes, state.layout.pools[flavor]
        request.pools = {task: pool if shapes[task].gpus else None for task, _ in unit.tasks}
    miss = unit.line.quota_miss if unit.line else None
    with state.journal.trial():
        return not (miss and miss.cause in (Cause.PERSON, Cause.LIMIT)) and place(state, request) is None


def _other_flavor(state: State, line: EqualJobs) -> str:
    """A flavor that the team may use and the job did not ask for."""
    resources = {shape.resource for shape, _ in line.kind if shape.gpus}
    for name, account in line.team.accounts.items():
        unasked = account.quota and account.pool not in line.pools and resources == {account.pool.resource}
        unasked = unasked and (account.pool.shares or not line.shares)
        if unasked and account.headroom >= line.load and _fits(state, line.head, name, not line.may_borrow):
            return name
    return ""


def _text(state: State, line: EqualJobs, miss: Miss, in_quota: bool) -> str:
    unit, team = line.head, line.team
    pool = miss.pool or next(iter(line.pools), None)
    if miss.text:
        return miss.text
    if miss.cause is Cause.PERSON:
        return wording.person_text(unit, miss.resource)
    if miss.cause is Cause.LIMIT:
        name, scope = miss.resource, state.team(miss.department or team.name)
        used = " of the ".join(quantity(name, in_gpus(one[name])) for one in (scope.used, scope.limits))
        needs = f"needs {limited(name, unit.demand()[name])}"
        return f"{needs}, but {wording.called(scope)} uses {used} in limits.{name}"
    if miss.claim:
        waits = miss.claim.start > state.now and not line.never
        return wording.claim_text(miss.claim) + "; a timeLimit that ends before then would let it in" * waits
    if miss.cause is Cause.NODES or pool is None:
        return nodes_text(state, unit, miss, in_quota)
    account = team.account(pool)
    needs = f"needs {gpus_text(line.load, pool.name)}"
    for branch in (one for one in account.above if one.team.name == miss.department):
        runs = f"department {miss.department} runs {gpus_text(branch.running)}"
        return f"{runs}, with a quota of {branch.total} and a borrowLimit of {branch.limit}"
    if miss.cause is Cause.BORROW_LIMIT and account.quota:
        running = CARD * account.total - account.left + account.borrowed + account.stuck
        return (
            f"team {team.name} runs {gpus_text(running)}, with a quota of {account.total} "
            f"and a borrowLimit of {account.quota.borrow_limit}"
        )
    scattered = line.shares or line.gpus > account.total - account.in_quota or not account.cells
    if (
        account.cards
        and scattered
        and line.load <= account.left
        and not (unit.extra and not unit.job.gang.in_quota)
    ):
        return (
            f"{needs}; team {team.name}'s own jobs leave {in_gpus(account.left)} of its "
            f"{quota_text(account)}, but their parts are on {count(len(account.cards), 'card')}"
        )
    if miss.cause is Cause.CELLS:
        most = max((cell.room for cell in account.cells.values()), default=0)
        free = account.total - account.in_quota
        return (
            f"{needs}; team {team.name}'s own jobs leave {free} in its {quota_text(account)}, "
            f"but at most {most} in one cell"
        )
    if unit.extra and not unit.job.gang.in_quota:
        return "the gang itself is borrowing"
    if len(line.pools) == 1 and line.load > CARD * account.total:
        return f"{needs}, more than team {team.name}'s whole quota of {quota_text(account)}"
    gpus = in_gpus(CARD * account.total - account.left)
    text = f"{needs}, but team {team.name} uses {gpus} of its quota of {quota_text(account)}"
    return text + (f"; its pods outside the queue hold {account.outside}" if account.outside else "")
