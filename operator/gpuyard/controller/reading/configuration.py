"""Shows the engine all that jobs run within: nodes, flavors, teams, reservations and namespaces."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import structlog

from gpuyard.controller.reading.hardware import Hardware
from gpuyard.controller.reading.identity import Identity
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.controller.watching.feed import Feed
from gpuyard.engine.model import Reservation
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.errors import Invalid
from gpuyard.intake.reports import stored_suspicions
from gpuyard.intake.reservations import read_reservation, stored_nodes
from gpuyard.intake.shares import in_force
from gpuyard.kube import Object, Resource, resources

T = TypeVar("T")
_log = structlog.get_logger()


@dataclass(slots=True)
class Setting:
    """A flavor, a team or a reservation."""

    obj: Object
    invalid: str = ""
    salvaged: bool = False
    """What is valid of it is in force."""


class Configured(Generic[T]):
    """The objects of one kind that admins write. Of an invalid one, the valid part counts."""

    def __init__(
        self,
        resource: Resource,
        read: Callable[[Object], T],
        put: Callable[[T], None],
        remove: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self._read = read
        self._put = put
        self._remove = remove
        self._changed = changed
        self.by_name: dict[str, Setting] = {}
        self.feed = Feed(resource, self._receive)

    def _receive(self, name: str, obj: Object | None) -> None:
        known = self.by_name.get(name)
        if obj is None:
            del self.by_name[name]
            self._remove(name)
        elif known and _revision(known.obj) == _revision(obj):
            known.obj = obj
            return
        else:
            setting = self.by_name[name] = Setting(obj)
            try:
                self._put(self._read(obj))
            except Invalid as error:
                setting.invalid = str(error)
                _log.warning("invalid object", kind=self.feed.resource.kind, name=name, error=str(error))
                with suppress(Invalid):
                    self._put(self._read(in_force(self.feed.resource.kind, obj)))
                    setting.salvaged = True
        self._changed()


def _revision(obj: Object) -> tuple[str, int]:
    return obj["metadata"]["uid"], obj["metadata"]["generation"]


class Surroundings:
    def __init__(self, state: Scheduler, catalog: Catalog, jobs: Jobs, wake: Callable[[], None]) -> None:
        self._state = state
        self._catalog = catalog
        self._jobs = jobs
        self.hardware = Hardware(state, catalog, wake)
        self.identity = Identity(wake)
        self.optional = (*self.hardware.dra_feeds, *self.identity.feeds)
        self.reassigned: set[str | None] = set()
        """Namespaces that other teams may serve now, or None for all. Whoever acts on that empties it."""
        self._namespace_labels: dict[str, object] = {}
        self.flavors = Configured(
            resources.RESOURCE_FLAVORS,
            catalog.set_flavor,
            state.set_flavor,
            self._remove_flavor,
            self._flavors_changed,
        )
        self.teams = Configured(
            resources.VIRTUAL_CLUSTERS,
            catalog.set_team,
            state.set_team,
            self._remove_team,
            self._teams_changed,
        )
        self.reservations = Configured(
            resources.RESERVATIONS, read_reservation, self._set_reservation, state.remove_reservation, wake
        )
        self.configured = (self.flavors.feed, self.teams.feed, self.reservations.feed)
        self.built_in = (
            self.hardware.nodes,
            Feed(resources.NAMESPACES, self._namespace),
            Feed(resources.LIMIT_RANGES, lambda key, _: jobs.dry_runs.invalidate(key.partition("/")[0])),
            Feed(
                resources.RESOURCE_QUOTAS, lambda key, _: jobs.dry_runs.retry_refused(key.partition("/")[0])
            ),
        )

    def recall(self) -> None:
        """What can be worked out only when every kind has been listed."""
        self.hardware.count_held()
        for flavor in self.flavors.by_name.values():
            for suspicion in stored_suspicions(flavor.obj):
                self._state.suspect(suspicion)

    def _set_reservation(self, reservation: Reservation) -> None:
        obj = self.reservations.by_name[reservation.name].obj
        self._state.set_reservation(reservation, stored_nodes(obj))

    def _remove_flavor(self, name: str) -> None:
        self._catalog.remove_flavor(name)
        self._state.remove_flavor(name)

    def _remove_team(self, name: str) -> None:
        self._catalog.remove_team(name)
        self._state.remove_team(name)

    def _teams_changed(self, namespace: str | None = None) -> None:
        self.reassigned.add(namespace)
        self._jobs.reread(namespace)

    def _flavors_changed(self) -> None:
        self.hardware.review()
        self._jobs.reread()

    def _namespace(self, name: str, obj: Object | None) -> None:
        if obj is None:
            del self._namespace_labels[name]
            self._catalog.remove_namespace(name)
            return
        labels = obj["metadata"].get("labels", {})
        if self._namespace_labels.get(name) != labels:
            self._namespace_labels[name] = labels
            self._catalog.set_namespace(obj)
            self._jobs.dry_runs.invalidate(name)
            self._teams_changed(name)
