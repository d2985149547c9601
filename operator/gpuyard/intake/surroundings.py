"""Shows the engine and the catalog all that jobs run within, for the operator and the preview alike."""

from collections.abc import Callable

from gpuyard.api import names
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.hardware import Hardware
from gpuyard.intake.lapses import BRIDGED_FOR
from gpuyard.intake.lenient import Json
from gpuyard.intake.reservations import read_reservation, stored_nodes
from gpuyard.intake.ties import healthy_wanted
from gpuyard.intake.usage import stored_usage


class Surroundings:
    def __init__(
        self, state: Scheduler, catalog: Catalog, wake: Callable[[], None], bridged_for: float = BRIDGED_FOR
    ) -> None:
        self._state = state
        self._catalog = catalog
        self._wake = wake
        self.hardware = Hardware(state, catalog, wake, bridged_for)

    def receive(self, kind: str, key: str, obj: Json | None) -> None:
        """An object of Kubernetes' own, other than a namespace; None when it is gone."""
        for receivers in (self.hardware.receivers, self._catalog.ties.receivers):
            if kind in receivers:
                receivers[kind](key, obj)
        if kind == "PodDisruptionBudget":
            self._state.set_budget(key, healthy_wanted(obj))
        elif kind == "PriorityClass":
            self._catalog.set_priority_class(key, obj)
        if kind == "PodDisruptionBudget" or self._catalog.ties.stale:
            self._wake()

    def put(self, kind: str, obj: Json) -> None:
        """Raises Invalid, and has then changed nothing."""
        if kind == "Namespace":
            self._catalog.set_namespace(obj)
        elif kind == names.FLAVOR_KIND:
            self._state.set_flavor(self._catalog.set_flavor(obj))
            self.hardware.review()
        elif kind == names.TEAM_KIND:
            self._state.set_team(self._catalog.set_team(obj), stored_usage(obj))
        elif kind == names.RESERVATION_KIND:
            self._state.set_reservation(read_reservation(obj), stored_nodes(obj))
        else:
            meta = obj["metadata"]
            key = f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else meta["name"]
            self.receive(kind, key, obj)

    def remove(self, kind: str, key: str) -> None:
        if kind == "Namespace":
            self._catalog.remove_namespace(key)
        elif kind == names.FLAVOR_KIND:
            self._catalog.remove_flavor(key)
            self._state.remove_flavor(key)
            self.hardware.review()
        elif kind == names.TEAM_KIND:
            self._catalog.remove_team(key)
            self._state.remove_team(key)
        elif kind == names.RESERVATION_KIND:
            self._state.remove_reservation(key)
        else:
            self.receive(kind, key, None)
