"""The tree of departments, and the counters in the teams' statuses as they stand now."""

from collections.abc import Iterator
from contextlib import suppress

from gpuyard.api import names
from gpuyard.api.team import TeamSpec
from gpuyard.engine.model import Team, total_gpus
from gpuyard.engine.tree import Tree
from gpuyard.engine.usage import UNUSED, Allowance, PersonalUsage, Reading, Usage
from gpuyard.engine.wording import moment
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json
from gpuyard.intake.shares import in_force, name_of, parse_spec, team_of
from gpuyard.intake.usage import stored_usage
from gpuyard.preview.live import Live


class Counters:
    def __init__(self, live: Live) -> None:
        self._now = live.now
        self._teams: dict[str, Team] = {}
        self._usage: dict[str, Usage] = {}
        for obj in live[names.TEAM_KIND]:
            with suppress(Invalid):
                spec = parse_spec(TeamSpec, names.TEAM_KIND, in_force(names.TEAM_KIND, obj))
                self._teams[name_of(obj)] = team_of(name_of(obj), spec)
                self._usage[name_of(obj)] = stored_usage(obj)
        self._people = {(name, one.user): one for name, its in self._usage.items() for one in its.people}
        self.tree = Tree(self._teams.values())

    def teams_of(self, user: str) -> set[str]:
        return {team for team, name in self._people if name == user}

    def _person(self, team: str, user: str) -> tuple[Reading, float]:
        half_life = self._teams[team].half_life if team in self._teams else 0
        return self._people.get((team, user), PersonalUsage(user)).use, half_life

    def recent(self, team: str, user: str) -> float | None:
        """GPU-hours, faded with age. None if the team doesn't count them."""
        use, half_life = self._person(team, user)
        return round(use.recent(self._now, half_life), 4) if half_life else None

    def weight(self, team: str, user: str) -> float:
        use, half_life = self._person(team, user)
        return use.weight(self._now, half_life) if half_life else UNUSED

    def idle(self, team: str) -> Json:
        idle = self._usage.get(team, Usage()).idle
        if idle is None or idle.until <= self._now:
            return {"idle_gpus": None, "idle_gpu_hours": None}
        return {"idle_gpus": total_gpus([idle.rate]), "idle_gpu_hours": round(idle.total(self._now), 4)}

    def budgets(self) -> Iterator[Json]:
        """Of departments, teams, and people who have spent anything."""
        for name, _ in self.tree.walk():
            users = (one.user for one in self._usage[name].people if one.spending)
            for user in ("", *users):
                yield from self._budget(name, user)

    def budgets_over(self, team: str, user: str) -> Iterator[Json]:
        """Those that a person's work in a team spends."""
        for name, who in ((team, user), (team, ""), *((one, "") for one in self.tree.above(team))):
            yield from self._budget(name, who)

    def _budget(self, name: str, user: str) -> Iterator[Json]:
        team = self._teams.get(name, Team(name))
        personal, own = dict(team.personal_allowances), self._people.get((name, user), PersonalUsage(user))
        terms: Allowance | None = personal.get(user, personal.get("")) if user else team.allowance
        if terms:
            reading = own.spending if user else self._usage[name].spending
            figures = {
                "amount": terms.amount,
                "spent": round(reading.total(self._now), 4) if reading else 0.0,
            }
            times = {"period": terms.period, "resets_at": moment(reading.until) if reading else None}
            yield {
                "team": name,
                "user": user,
                **figures,
                **times,
                "when_spent": "Wait" if terms.waits else "Borrow",
            }
