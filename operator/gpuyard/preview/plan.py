"""What a proposal would do to the live cluster: the settled state with it, against that without it."""

from collections.abc import Iterator
from contextlib import suppress

from gpuyard.api import names
from gpuyard.engine.explain.views import View
from gpuyard.engine.model import JobSpec, Settings, in_gpus, total_gpus
from gpuyard.engine.plan import Decision
from gpuyard.engine.record import Phase, Reason, Record, Run, Stage
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json
from gpuyard.preview.live import Live
from gpuyard.preview.mirror import Mirror
from gpuyard.preview.promises import broken_promises
from gpuyard.preview.proposal import Edit

EFFECTS = ("evict", "move", "stop", "demote", "block", "promote", "start", "wait")
"""The gravest first."""
HARMFUL = ("evict", "move", "block")
_HOPELESS = (Reason.INVALID_SPEC, Reason.NEVER_FITS)


def predict(live: Live, edits: list[Edit], settings: Settings) -> Json:
    mirror = Mirror(settings, live.now)
    mirror.show(live)
    mirror.settle()
    state = mirror.state
    before = {uid: (state.spec(uid), state.record(uid)) for uid in state.jobs}
    tree_before = _tree(state)
    broken_before = list(broken_promises(state))
    decisions: dict[tuple[str, int], Decision] = {}
    for decision in _apply(mirror, edits):
        decisions[decision.job, decision.run.serial] = decision
    jobs: list[Json] = []
    for uid in dict.fromkeys((*before, *state.jobs)):
        spec, old = before.get(uid) or (state.spec(uid), None)
        new = state.record(uid) if uid in state.jobs else None
        jobs += _effects(state.spec(uid) if new else spec, old, new, decisions)
    broken = list(broken_promises(state))
    return {
        "objects": [{"change": edit.verb, "kind": edit.kind, "name": edit.name} for edit in edits],
        "tree": _changes(tree_before, _tree(state)),
        "jobs": sorted(jobs, key=lambda row: (EFFECTS.index(row["effect"]), row["job"])),
        "promises": [
            {"kind": one.kind, "name": one.name, "problem": one.problem, "new": one not in broken_before}
            for one in broken
        ],
        "notes": live.notes,
    }


def _tree(state: View) -> dict[str, Json]:
    """Each department is followed by its teams."""
    return {
        name: {
            "team": name,
            "department": state.tree.path(name),
            "weight": state.teams[name].weight,
            "promised": sum(quota.promised for quota in report.quotas),
        }
        for name, report in state.team_reports().items()
    }


def _changes(before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    """The whole new tree, if there are departments and anything in it differs."""
    if before == after or not any(row["department"] for row in (*before.values(), *after.values())):
        return []
    was = {name: row["department"] or "(top)" for name, row in before.items()}
    moved = {
        name for name, row in after.items() if name in was and before[name]["department"] != row["department"]
    }
    return [row | {"was_in": was[name] if name in moved else None} for name, row in after.items()]


def _apply(mirror: Mirror, edits: list[Edit]) -> list[Decision]:
    """Settings and deletions together; then the jobs, one after another as they would arrive."""
    for edit in edits:
        if edit.new is None and edit.old:
            mirror.remove(edit.kind, edit.old)
        elif edit.new and edit.kind != names.JOB_KIND:
            with suppress(Invalid):
                mirror.put(edit.kind, edit.new)
    mirror.reread_jobs()
    decisions = mirror.settle()
    for edit in edits:
        if edit.new and edit.kind == names.JOB_KIND:
            mirror.put_job(edit.new)
            decisions += mirror.settle()
    return decisions


def _runs(record: Record | None) -> dict[object, Run]:
    """The gang under None, and each replica above the minimum under its task and number."""
    started = (run for run in (record.runs if record else ()) if run.stage is not Stage.CLAIMED)
    return {(run.spots[0].task, run.spots[0].replica) if run.extra else None: run for run in started}


def _effects(
    spec: JobSpec, old: Record | None, new: Record | None, decisions: dict[tuple[str, int], Decision]
) -> Iterator[Json]:
    """One row for each thing that happens to some of the job's pods."""
    gpus = {task.name: task.gpus for task in spec.tasks}
    was, now = _runs(old), _runs(new)
    rows: dict[tuple[str, str | None], Json] = {}
    blank = {"job": spec.name, "team": spec.team, "user": spec.user}
    for part in dict.fromkeys((*was, *now)):
        first, last = was.get(part), now.get(part)
        run, effect = last or first, _effect(first, last, new)
        if run and effect:
            cause = decisions.get((spec.uid, (first or run).serial))
            entitlement = last.entitlement.value if last else None
            row = rows.setdefault(
                (effect, entitlement),
                {"effect": effect, **blank, "gpus": 0, "entitlement": entitlement, "from": [], "to": []}
                | {"why": cause.message if cause and first else ""},
            )
            row["gpus"] = total_gpus(
                [row["gpus"], *(in_gpus(s.part) or gpus.get(s.task, 0) for s in run.spots)]
            )
            for side, one in (("from", first), ("to", last)):
                row[side] = sorted({*row[side], *(spot.node for spot in (one.spots if one else ()))})
    yield from rows.values()
    if new and not now and not was and not (old and old.phase.finished):
        hopeless = new.reason in _HOPELESS or new.phase is Phase.FAILED
        if old is None or (hopeless and (old.reason, old.phase) != (new.reason, new.phase)):
            needed = in_gpus(sum(task.load * task.min_replicas for task in spec.tasks))
            why = ": ".join(filter(None, (new.reason, new.message)))
            row = {"effect": "block" if hopeless else "wait", **blank, "gpus": needed, "entitlement": None}
            yield row | {"from": [], "to": [], "why": why}


def _effect(first: Run | None, last: Run | None, record: Record | None) -> str:
    if first is None:
        return "start"
    if last is None:
        return "stop" if record is None or record.phase is Phase.SUSPENDED else "evict"
    if first.serial != last.serial:
        return "move"
    if first.entitlement is not last.entitlement:
        return "promote" if last.entitlement == "InQuota" else "demote"
    return ""
