"""All that callers may read of the engine: values and read-only mappings, never its own objects."""

from collections.abc import Iterator, Mapping, Set
from math import inf
from types import MappingProxyType

from gpuyard.engine.cluster.state import State
from gpuyard.engine.explain import occupancy, purchases, report
from gpuyard.engine.explain.report import Outsider as Outsider
from gpuyard.engine.model import CARD, Flavor, JobSpec, Pod, in_gpus, is_prospect
from gpuyard.engine.plan import Block, FlavorReport, NodeReport, Purchase, ReservationReport, TeamReport
from gpuyard.engine.record import Record
from gpuyard.engine.tree import Tree
from gpuyard.engine.usage import Usage


class View:
    def __init__(self, state: State) -> None:
        self._state, self.settings = state, state.settings
        self.nodes, self.flavors = MappingProxyType(state.nodes), MappingProxyType(state.flavors)
        self.teams, self.reservations = MappingProxyType(state.teams), MappingProxyType(state.reservations)
        self.suspects = MappingProxyType(state.suspects)
        self.budgets = MappingProxyType(state.budgets.needed)
        self.jobs: Set[str] = state.jobs.keys()
        """Their UIDs."""

    @property
    def paused(self) -> bool:
        """A cycle has stopped in the midst of its work. What it is told shows only once that has ended."""
        return self._state.paused

    # What it was told, whether or not a cycle has seen it.

    def record(self, uid: str) -> Record:
        job = self._state.jobs[uid]
        pending = self._state.new_specs.get(job)
        return pending[1] if pending and pending[1] else job.stored()

    def spec(self, uid: str) -> JobSpec:
        state = self._state
        job = state.jobs[uid]
        return state.new_specs[job][0] if job in state.new_specs else job.spec

    def pod(self, name: str) -> Pod | None:
        seen = self._state.pods.get(name)
        return seen.pod if seen else None

    def pods(self) -> list[Pod]:
        return [seen.pod for seen in self._state.pods.values()]

    def pods_of(self, uid: str) -> list[Pod]:
        return [seen.pod for seen in self._state.pods_of.get(uid, ())]

    @property
    def configuration_changed(self) -> bool:
        """Since the last cycle, so that a report on what is new can't be had yet."""
        return self._state.stale_layout or self.recounting

    @property
    def work_changed(self) -> bool:
        """Whether a job or a pod has, since the last cycle."""
        return bool(self._state.new_specs or self._state.removed or self._state.stale_pods)

    @property
    def recounting(self) -> bool:
        """Between the slices of a rebuild, and in a pause, what is in use is only partly counted."""
        return self._state.rebuilding is not None or self._state.paused

    @property
    def removals_pending(self) -> bool:
        return bool(self._state.removed) or self._state.paused

    @property
    def unexplained(self) -> bool:
        """Whether `explain` has more to do."""
        words = self._state.words
        lines = words.reworded or words.retried or words.outdated
        return not (self._state.behind or self._state.paused) and bool(words.new or words.restated or lines)

    # What the last cycle made of it.

    @property
    def now(self) -> float:
        return self._state.now

    def each_job(self) -> Iterator[tuple[JobSpec, Record, str]]:
        """With the team that is charged for it."""
        return ((job.spec, job.stored(), job.team.name) for job in self._state.jobs.values())

    def claimed(self) -> list[str]:
        """The jobs whose gangs have a place, and wait for victims."""
        return [unit.job.spec.uid for unit in self._state.claimed if not unit.extra]

    def purchases(self) -> dict[str, list[Purchase]]:
        """By the UID of each job that waits for nodes, those that must be asked for on its behalf."""
        return purchases.purchases(self._state)

    def seated_on(self, node: str) -> list[str]:
        """The jobs that have GPUs there, or are about to start there."""
        host = self._state.layout.named.get(node)
        seats = (seat for seat in (host.seats if host else ()) if seat.gpus or not seat.unit.started)
        return [seat.unit.job.spec.uid for seat in seats]

    def gang_gpus(self, uid: str) -> float:
        return in_gpus(self._state.jobs[uid].gang.load)

    def cut_at(self, pod: str) -> float:
        """When its grace period is cut short, because somebody waits for its room; `inf` if nobody does."""
        seen = self._state.pods.get(pod)
        return seen.cut_at if seen else inf

    @property
    def stuck_pods(self) -> int:
        return len(self._state.stuck)

    def outsiders(self) -> list[Outsider]:
        return report.outsiders(self._state)

    @property
    def outsiders_version(self) -> int:
        return self._state.outside_changed

    def flavor_report(self, name: str) -> FlavorReport:
        return report.flavor_report(self._state, name)

    def counted_flavors(self) -> list[Flavor]:
        return [pool.flavor for pool in self._state.layout.pools.values()]

    def flavors_on(self, node: str) -> dict[str, str] | None:
        """By GPU resource; None for an unknown node."""
        host = self._state.layout.named.get(node)
        return {resource: member.pool.name for resource, member in host.members.items()} if host else None

    def nodes_in(self, flavor: str) -> list[NodeReport]:
        """Neighbours are adjacent."""
        members = self._state.layout.pools[flavor].members
        return [occupancy.node_report(member) for member in members if not is_prospect(member.host.name)]

    def blocks(self, flavor: Flavor, node: str) -> list[Block]:
        return occupancy.blocks(self._state, self._state.layout.named[node].members[flavor.resource])

    def team_report(self, name: str) -> TeamReport:
        return report.team_report(self._state, name)

    def team_reports(self) -> dict[str, TeamReport]:
        """Each department comes before its teams."""
        state = self._state
        return {name: self.team_report(name) for name, _ in state.tree.walk() if name in state.teams}

    @property
    def tree(self) -> Tree:
        return self._state.tree

    def usage(self, team: str) -> Usage:
        """The counters that its status has to store."""
        state = self._state
        return state.metering.recalled.get(team) or state.team(team).tally.stored()

    def past_use(self, uid: str) -> float:
        """Of a waiting job's equals in priority, the lowest goes first."""
        return self._state.jobs[uid].gang.order.use[0]

    def idle_after(self, uid: str) -> float:
        """For how long all of a job's GPUs must have done nothing for it to be idle."""
        return self._state.jobs[uid].team.idle_policy.after

    def idle_in_reservations(self, team: str, flavor: str) -> float:
        """GPUs of the team's quota that its active reservations take and don't use."""
        account = self._state.team_states[team].accounts.get(flavor)
        return in_gpus(max(CARD * account.paid - account.reserved, 0)) if account else 0

    def personal_use(self, team: str, user: str, resource: str) -> float:
        known = self._state.team_states.get(team)
        return in_gpus(known.people[user].get(resource, 0)) if known and user in known.people else 0

    @property
    def verdicts(self) -> Mapping[str, ReservationReport]:
        """The reservations' reports less their blockers, which take time to find."""
        return MappingProxyType(self._state.verdicts)

    def reservation_report(self, name: str) -> ReservationReport:
        return report.reservation_report(self._state, name)
