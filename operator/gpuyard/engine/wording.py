"""The phrases that messages are made of."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import inf

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.claims import Claim
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.tallies import Bar
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.model import in_gpus
from gpuyard.engine.record import Idle, Phase

_BYTES = (("Ti", 2**40), ("T", 10**12), ("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6))
PAST_USE = "because of past use: its user has had more GPU-hours lately"
_DEMOTED = ", so it only borrows, and is the first to be evicted until they work again"
_IF_IT_LASTS = {
    "Demote": ", and unless they work it will lose its quota",
    "Stop": ", and unless they work it will be stopped",
}


def count(number: float, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def gpus_text(load: int, flavor: str = "") -> str:
    return count(in_gpus(load), f"{flavor} GPU".lstrip())


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def quantity(resource: str, value: float) -> str:
    if resource == "cpu":
        return f"{value / 1000:g}"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        exact = next(
            (f"{value // size:.0f}{unit}" for unit, size in _BYTES if value and value % size == 0), None
        )
        return exact or f"{value / 2**30:.3g}Gi"
    return str(value)


def noun(resource: str) -> str:
    return {"cpu": "CPUs", "gpus": "GPUs", "nvidia.com/gpu": "GPUs"}.get(resource, resource)


def amount(resource: str, value: float) -> str:
    number, name = quantity(resource, value), noun(resource)
    return f"{number} {name.removesuffix('s') if number == '1' and name.endswith(('PUs', 'pods')) else name}"


def limited(resource: str, thousandths: int) -> str:
    """An amount as limits count it."""
    return amount(resource, in_gpus(thousandths))


def duration(seconds: float) -> str:
    parts, left = [], seconds
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if left >= size:
            parts.append(f"{int(left // size)}{unit}")
            left %= size
    return "".join(parts) + (f"{left:g}s" if left or not parts else "")


def moment(at: float) -> str:
    return datetime.fromtimestamp(min(max(at, 0), 253402300799), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def called(team: TeamState) -> str:
    return f"{'department' if team.members else 'team'} {team.name}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def bar_text(bar: Bar, epoch: float) -> str:
    return f"{bar.owner} has spent a budget of {figure(bar.amount)}, until {moment(bar.until + epoch)}"


def idle_text(since: float) -> str:
    return f"its GPUs have been idle since {moment(since)}"


def idle_warning(idle: Idle) -> str:
    return idle_text(idle.since) + (_DEMOTED if idle.demoted else _IF_IT_LASTS.get(idle.action, ""))


def window_text(claim: Claim) -> str:
    start = f"from {moment(claim.start)} " if claim.start > -inf else ""
    return start + (f"until {moment(claim.end)}" if claim.end < inf else "with no end")


def claim_text(claim: Claim) -> str:
    """For whom, until when and why hardware is set aside."""
    if claim.holder:
        when = f"from {moment(claim.start)}" if claim.start > -inf else "as it comes free"
        return f"the room is held for {claim.holder.job.spec.name} {when}"
    spec = claim.reservation
    assert spec is not None
    owner = " and ".join(spec.users) or (f"team {spec.team}" if spec.team else "maintenance")
    why = f" ({spec.reason})" if spec.reason else ""
    return f"reservation {spec.name} keeps the hardware for {owner} {window_text(claim)}{why}"


def level_text(pool: Pool, level: int, number: int) -> str:
    name = pool.levels[level]
    if level == pool.count_level:
        return count(number, "GPU")
    return count(number, f"{name}-GPU cell" if isinstance(name, int) else f"{name} cell")


def quota_text(account: Account) -> str:
    parts = [level_text(account.pool, level, n) for level, n in enumerate(account.promised) if n]
    return (
        " and ".join(parts) + (f" ({count(account.total, 'GPU')})" if any(account.promised[:-1]) else "")
        or "0 GPUs"
    )


def person_text(unit: Unit, resource: str) -> str:
    spec = unit.job.spec
    limit, wanted = dict(spec.user_limits)[resource], in_gpus(unit.demand(personal=True).get(resource, 0))
    used = in_gpus(unit.job.team.people.get(spec.user, {}).get(resource, 0))
    text = f"{spec.user} uses {quantity(resource, used)}/{quantity(resource, limit)} {noun(resource)}"
    if wanted > limit:
        return (
            f"{text} and this job alone needs {amount(resource, wanted)}: "
            "ask for less, or ask an admin for a higher limit"
        )
    again = "; then submit it again" if spec.reject_at_limit and not unit.job.record.attempt else ""
    return (
        f"{text} and this job needs {quantity(resource, wanted)} more: "
        f"wait for one of your jobs to end, stop one, or ask an admin for a higher limit{again}"
    )


def admitted_message(job: Job) -> str:
    run = job.gang.run
    assert run is not None
    nodes = list(dict.fromkeys(spot.node for spot in run.spots))
    ready = job.record.phase is Phase.RUNNING and job.record.unready_since is None
    text = f"{count(len(run.spots), 'pod')} on {some(nodes)}" + ("" if ready else ", not yet all ready")
    if (idle := job.record.idle) and idle.action:
        text += f"; {idle_warning(idle)}"
    if job.spec.invalid:
        text += f"; it runs on, but could not be admitted again: {job.spec.invalid}"
    return "; ".join(part for part in (text, *(job.notes[topic] for topic in sorted(job.notes))) if part)


def reclaimed_text(unit: Unit) -> str:
    spec = unit.job.spec
    return f"its GPUs were needed for {spec.name}, which is within team {spec.team}'s quota"
