"""Ending a job at its time limit, and granting a changed one where no hold or reservation suffers."""

from dataclasses import replace
from math import inf

from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs, transitions
from gpuyard.engine.placing import caps, charging, seating, ties
from gpuyard.engine.placing.request import Request
from gpuyard.engine.record import Phase
from gpuyard.engine.wording import admitted_message, claim_text, duration


class _Extension(Request):
    """More time for a running job, whose place in the queue is spent: every hold binds it."""

    def meets(self, claim: Claim) -> bool:
        return claim.start < self.end and self.start < claim.end


def run_out(state: State, job: Job) -> bool:
    """End the job if its time is up, and say whether it was.

    A longer limit is judged later in the cycle, when the holds that a restart has lost are laid again.
    """
    _demote_service(state, job)
    wanted, granted = job.spec.time_limit, job.record.time_limit
    longer = granted is not None and (wanted is None or wanted > granted)
    if longer and not job.spec.invalid:
        state.extending[job] = None
        state.touch(job.team)
        return False
    if wanted != granted and not longer and not job.spec.inherits_time_limit:
        _grant(state, job, check=False)
    state.extending.pop(job, None)
    job.notes["limit"] = ""
    return _expire(state, job)


def _demote_service(state: State, job: Job) -> None:
    """Ending it would free nothing, as its controller would make the next pod at once."""
    assert job.gang.run is not None
    limit = job.spec.in_quota_for
    until = inf if limit is None else job.gang.run.since + limit
    was, job.overstayed = job.overstayed, state.now >= until
    if not job.overstayed:
        state.wake(job, until)
    elif job.gang.in_quota:
        state.journal.demote(job.gang)
        runs.enact(state, f"it reached its time limit of {duration(limit or 0)}")
    elif not was:  # Its priority no longer keeps its teammates from its room.
        state.wakeups.freed(job.team.topics, in_quota=True)


def retry_extensions(state: State) -> None:
    undecided = state.vetting or any(frame.in_quota for frame in state.asked.values())
    for job in list(state.extending):
        granted = job.record.time_limit
        assert granted is not None
        if not undecided or state.now >= _deadline(job):
            claim = _grant(state, job, check=True)
            if claim is None:
                continue
            job.notes["limit"] = f"its time limit stays at {duration(granted)}: {claim_text(claim)}"
        if not _expire(state, job) and (message := admitted_message(job)) != job.record.message:
            runs.save(state, job, message=message)


def _deadline(job: Job) -> float:
    assert job.gang.run is not None
    return inf if job.record.time_limit is None else job.gang.run.since + job.record.time_limit


def _expire(state: State, job: Job) -> bool:
    if state.now < _deadline(job):
        state.wake(job, _deadline(job))
        return False
    refused = "".join(f"; {note}" for note in (job.notes.get("limit"), job.spec.invalid) if note)
    message = f"it reached its time limit of {duration(job.record.time_limit or 0)}{refused}"
    again = transitions.SLICE_OVER if job.record.phase is Phase.RUNNING else transitions.SLICE_UNUSED
    transitions.end(state, job, again if job.spec.requeues else transitions.OUT_OF_TIME, message)
    return True


def _grant(state: State, job: Job, check: bool) -> Claim | None:
    assert job.gang.run is not None
    wanted = job.spec.time_limit
    end = job.end_from(job.gang.run.since, wanted)
    if (
        claim := caps.outstays(job, end)
        or caps.crowds_its_holder(job, end)
        or retime(state, job, end, check, _Extension)
    ):
        return claim
    state.extending.pop(job, None)
    runs.save(state, job, time_limit=wanted)
    runs.overtake(state, job.gang)
    state.wakeups.freed(job.team.topics, in_quota=True)
    state.stale_jobs[job] = None
    return None


def retime(state: State, job: Job, end: float, check: bool, kind: type[Request] = Request) -> Claim | None:
    """Give the job's seats another end; with `check`, unless a claim forbids it, which is then returned."""
    journal = state.journal
    with journal.trial():
        for unit in job.units():
            request, unit.unpromoted = kind(unit, unit.in_quota, state.now, end), None
            for old in journal.lift(unit):
                seat, card = replace(old, end=end), old.host.cards.get(old.uuid)
                covered = not check or charging.covers(request, seat, card if card and card.owners else None)
                journal.occupy(seat)
                covered = covered and (not check or ties.spares_holds(state, request, seat))
                if check and not (covered and seating.respects_claims(request, seat)) and request.claim:
                    return request.claim
        journal.commit()
    return None
