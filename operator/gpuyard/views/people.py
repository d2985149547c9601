"""What people use of their limits: everyone for `status`, and one person for `user`."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from gpuyard.api import names
from gpuyard.api.people import People
from gpuyard.api.team import TeamSpec
from gpuyard.engine.model import in_gpus
from gpuyard.engine.wording import quantity
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping
from gpuyard.intake.people import Person, Roster, workspace_name
from gpuyard.intake.shares import in_force, name_of, parse_spec
from gpuyard.preview.live import Live
from gpuyard.views.usage import Counters
from gpuyard.views.work import Work, catalog_of, unfinished


class Terms:
    """What each team grants each person."""

    def __init__(self, live: Live, counters: Counters) -> None:
        self._counters = counters
        self.people: dict[str, People] = {}
        for team in live[names.TEAM_KIND]:
            with suppress(Invalid):
                if people := parse_spec(TeamSpec, names.TEAM_KIND, in_force(names.TEAM_KIND, team)).people:
                    self.people[name_of(team)] = people
        self._rosters = {team: Roster(team, people) for team, people in self.people.items()}

    def person(self, team: str, user: str) -> Person:
        return self._rosters[team].person(user) if team in self._rosters else Person(user)

    def row(self, team: str, user: str, jobs: list[Work]) -> Json:
        person, people = self.person(team, user), self.people.get(team)
        groups = (group.name for group in people.groups if user in group.members) if people else iter(())
        used: Counter[str] = sum((job.use() for job in jobs), Counter())
        limits = dict(person.limits)
        return {
            "user": user,
            "team": team,
            "group": next(groups, people.default_group if people else None),
            "priority": person.priority,
            "gpus": in_gpus(used["gpus"]),
            "gpu_limit": limits.get("gpus"),
            "borrowed": in_gpus(used["borrowed"]),
            "recent_gpu_hours": self._counters.recent(team, user),
            **{name: quantity(name, used[name]) if used[name] else "0" for name in ("cpu", "memory")},
            **{f"{n}_limit": quantity(n, limits[n]) if n in limits else None for n in ("cpu", "memory")},
            "running": sum(job.record.entitlement is not None for job in jobs),
            "waiting": sum(job.record.phase == "Pending" for job in jobs),
            "workspace": f"{workspace_name(user)} ({person.workspace})" if person.workspace else None,
        }


def people_rows(live: Live, work: Iterable[Work], counters: Counters) -> list[Json]:
    grouped: dict[tuple[str, str], list[Work]] = {}
    for job in work:
        if job.spec.user:
            grouped.setdefault((job.spec.user, job.team), []).append(job)
    terms = Terms(live, counters)
    return [terms.row(team, user, jobs) for (user, team), jobs in sorted(grouped.items())]


def reservation_rows(live: Live) -> list[Json]:
    rows = []
    for obj in live[names.RESERVATION_KIND]:
        spec, status = mapping(obj, "spec"), mapping(obj, "status")
        cards = [f"{on['node']}:{card}" for on in spec.get("devices", ()) for card in on["cards"]]
        rows.append(
            {"reservation": name_of(obj), "team": spec.get("virtualCluster"), "users": spec.get("users", [])}
            | {"phase": status.get("phase"), "gpus": status.get("gpus", 0)}
            | {"nodes": status.get("nodes", []), "cards": cards}
            | {field: spec.get(field) for field in ("flavor", "start", "end", "reason")}
        )
    return rows


def person_view(live: Live, user: str) -> Json:
    """The teams that admit them or charge them, their unfinished jobs, and the reservations they may use."""
    counters = Counters(live)
    terms = Terms(live, counters)
    jobs = [job for job in unfinished(live, catalog_of(live), counters) if job.spec.user == user]
    teams = {job.team for job in jobs} | {team for team in terms.people if not terms.person(team, user).fault}
    teams |= counters.teams_of(user)
    budgets = {
        (row["team"], row["user"]): row for t in sorted(teams) for row in counters.budgets_over(t, user)
    }
    hidden = (
        [] if names.TEAM_KIND in live.objects else ["limits are left out: you may not list virtualclusters"]
    )
    return {
        "user": user,
        "teams": [terms.row(team, user, [job for job in jobs if job.team == team]) for team in sorted(teams)],
        "budgets": list(budgets.values()),
        "jobs": [job.row() for job in jobs],
        "reservations": [
            row
            for row in reservation_rows(live)
            if row["phase"] != "Expired" and (user in row["users"] if row["users"] else row["team"] in teams)
        ],
        "notes": live.notes + hidden,
    }
