"""The feeds of all that jobs run within: nodes, flavors, teams, reservations, namespaces and volumes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from gpuyard.api import names
from gpuyard.controller.reading.identity import Identity
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.controller.watching.feed import Feed
from gpuyard.controller.watching.optional import OptionalFeed
from gpuyard.controller.workqueue import namespace_in
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.errors import Invalid
from gpuyard.intake.reports import stored_suspicions
from gpuyard.intake.shares import in_force
from gpuyard.intake.surroundings import Surroundings
from gpuyard.kube import Object, resources

_BY_ADMINS = (resources.RESOURCE_FLAVORS, resources.VIRTUAL_CLUSTERS, resources.RESERVATIONS)
_OF_DRA = (resources.RESOURCE_SLICES, resources.DEVICE_CLASSES, resources.RESOURCE_CLAIMS)
_LOOK_AGAIN = 5.0
_log = structlog.get_logger()


@dataclass(slots=True)
class Setting:
    """A flavor, a team or a reservation."""

    obj: Object
    invalid: str = ""
    salvaged: bool = False
    """What is valid of it is in force."""


class Configuration:
    def __init__(self, state: Scheduler, catalog: Catalog, jobs: Jobs, wake: Callable[[], None]) -> None:
        self._state = state
        self._jobs = jobs
        self._wake = wake
        self._shown = Surroundings(state, catalog, wake)
        self._namespace_labels: dict[str, object] = {}
        hardware = self.hardware = self._shown.hardware
        self.identity = Identity(wake)
        self.settings: dict[str, Setting] = {}
        """By `kind/name`."""
        self.reassigned: set[str | None] = set()
        """Namespaces that other teams may serve now, or None for all. Whoever acts on that empties it."""
        self.configured = {one.kind: Feed(one, partial(self._setting, one.kind)) for one in _BY_ADMINS}
        self.built_in = (
            Feed(resources.NODES, hardware.receivers["Node"]),
            Feed(resources.NAMESPACES, self._namespace),
            Feed(resources.LIMIT_RANGES, lambda key, _: jobs.dry_runs.invalidate(namespace_in(key))),
            Feed(resources.RESOURCE_QUOTAS, self._resource_quota),
            Feed(resources.RUNTIME_CLASSES, lambda *_: jobs.dry_runs.invalidate(None)),
            Feed(resources.MUTATING_WEBHOOKS, lambda *_: jobs.dry_runs.invalidate(None)),
            Feed(resources.PRIORITY_CLASSES, self._priority_class),
            *(Feed(one, partial(self._shown.receive, one.kind)) for one in resources.PLACED_BY),
        )
        self.on_resource_quota: Callable[[str, Object | None], None] = lambda key, obj: None
        *dra, templates = (
            OptionalFeed(one, partial(self._shown.receive, one.kind), hardware.review)
            for one in (*_OF_DRA, resources.RESOURCE_CLAIM_TEMPLATES)
        )
        hardware.why_no_dra = lambda: next((feed.missing for feed in dra if feed.missing), "")
        self.optional = (*dra, templates, *self.identity.feeds)

    def recall(self) -> None:
        """What can be worked out only when every kind has been listed."""
        self.hardware.count_held()
        for key, setting in self.settings.items():
            for suspicion in stored_suspicions(setting.obj) if key.startswith(names.FLAVOR_KIND) else ():
                self._state.suspect(suspicion)

    async def follow_lapses(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_AGAIN)
            if self.hardware.lapsing:
                self.hardware.count_held()

    def _setting(self, kind: str, name: str, obj: Object | None) -> None:
        """Of an invalid one, the valid part counts."""
        key = f"{kind}/{name}"
        if obj is None:
            del self.settings[key]
            self._shown.remove(kind, name)
        elif (known := self.settings.get(key)) and _revision(known.obj) == _revision(obj):
            known.obj = obj
            return
        else:
            setting = self.settings[key] = Setting(obj)
            try:
                self._shown.put(kind, obj)
            except Invalid as error:
                setting.invalid = str(error)
                _log.warning("invalid object", kind=kind, name=name, error=str(error))
                with suppress(Invalid):
                    self._shown.put(kind, in_force(kind, obj))
                    setting.salvaged = True
        if kind == names.TEAM_KIND:
            self.reassigned.add(None)
        if kind != names.RESERVATION_KIND:
            self._jobs.reread()
        self._wake()

    def _resource_quota(self, key: str, obj: Object | None) -> None:
        self._jobs.dry_runs.retry_refused(namespace_in(key))
        self.on_resource_quota(key, obj)

    def _priority_class(self, name: str, obj: Object | None) -> None:
        self._shown.receive("PriorityClass", name, obj)
        self._jobs.dry_runs.invalidate(None)
        self._jobs.reread()

    def _namespace(self, name: str, obj: Object | None) -> None:
        if obj is None:
            del self._namespace_labels[name]
            self._shown.remove("Namespace", name)
        elif self._namespace_labels.get(name) == (labels := obj["metadata"].get("labels", {})):
            self._jobs.dry_runs.invalidate(name)  # Its annotations may give pods selectors and tolerations.
        else:
            self._namespace_labels[name] = labels
            self._shown.put("Namespace", obj)
            self._jobs.dry_runs.invalidate(name)
            self.reassigned.add(name)
            self._jobs.reread(name)


def _revision(obj: Object) -> tuple[str, int]:
    return obj["metadata"]["uid"], obj["metadata"]["generation"]
