"""The leader's care of the ledger's storage, beside scheduling and never in its way.

It runs the keeper or, once there is PostgreSQL, moves the keeper's history there and retires it.
"""

import asyncio
import contextlib
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from gpuyard.api import names
from gpuyard.engine.explain.views import View
from gpuyard.hooks import Stored
from gpuyard.intake.events import Notice, event
from gpuyard.kube import ApiError, Client, KubeError, Object, resources
from gpuyard.ledger.backlog import Backlog
from gpuyard.ledger.entries import Queued
from gpuyard.ledger.keeper import MOVED_ANNOTATION, NAME, POD, bequest, objects
from gpuyard.ledger.keeper.client import Keeper
from gpuyard.ledger.threads import aside

_SYSTEM = names.SYSTEM_NAMESPACE
_CLAIMS = resources.PERSISTENT_VOLUME_CLAIMS
_BUSY_SECONDS = 2
_FAILING_SECONDS = 10
_CALM_SECONDS = 30
_HOLD_SECONDS = 120
"""For how long new entries wait for the move. After that it is merged with them."""
_REMIND_SECONDS = 1800
"""An Event lasts an hour."""
_log = structlog.get_logger()


class Steward:
    """A `hooks.Witness`, which must come before the Recorder."""

    def __init__(
        self,
        kube: Client,
        backlog: Backlog,
        keeper: Keeper,
        leading: Callable[[], bool],
        *,
        pod: str,
        storage_class: str = "",
        former_file: Path | None = None,
    ) -> None:
        """`pod` is this replica's. `former_file` is where it would keep a ledger of its own."""
        self._kube = kube
        self._backlog = backlog
        self._keeper = keeper
        self._leading = leading
        self._pod = pod
        self._storage_class = storage_class
        self._former_file = former_file
        self._task: asyncio.Task[None] | None = None
        self._inherited = self._owes_discard = False
        self._its_claim: Object = {}
        self._told = ("", 0.0)
        self.failing = False
        """Whether history is not where it should be, and that is no passing thing."""

    def term_began(self, state: View, statuses: Callable[[], list[Stored]]) -> None:
        self.term_ended()
        self._inherited = False
        self._backlog.hold(True)
        self._task = asyncio.create_task(self._run())

    def term_ended(self) -> None:
        if self._task:
            self._task.cancel()
        self._task, self.failing = None, False

    def cycled(self, state: View) -> None: ...

    def stored(self, stored: Stored) -> None: ...

    async def bequeath(self, entries: list[Queued]) -> int:
        """How many of them the next leader will get."""
        with contextlib.suppress(KubeError, TimeoutError):
            async with asyncio.timeout(3):
                older = [] if self._inherited else await bequest.read(self._kube)
                return max(await bequest.leave(self._kube, [*older, *entries]) - len(older), 0)
        return 0

    async def _run(self) -> None:
        began, since = time.monotonic(), math.inf
        while True:
            settled, problem = await self._round() if self._leading() else (False, "")
            now = time.monotonic()
            if settled or (self._inherited and self._keeps) or now - began > _HOLD_SECONDS:
                self._backlog.hold(False)
            problem = problem or self._backlog.trouble
            since = min(since, now) if problem else math.inf
            hopeless = self._keeps and self._its_claim and objects.has_no_storage(self._its_claim)
            self.failing = now - since >= (2 * _BUSY_SECONDS if hopeless else self._keeper.grace)
            if self.failing:
                await self._tell("LedgerNotStored", problem)
            busy = _FAILING_SECONDS if self.failing else _BUSY_SECONDS
            calm = settled and not (problem or self._owes_discard)
            await self._rest(_CALM_SECONDS if calm else busy)

    async def _round(self) -> tuple[bool, str]:
        """Whether all is done, and what is in the way."""
        try:
            await self._inherit()
            self._its_claim = await self._claim()
            problem = await self._tend(self._its_claim)
        except Exception as error:  # nothing may end the rounds, or the backlog would stay held
            if isinstance(error, ApiError) and error.status in (0, 429, 503):
                return False, ""
            problem = f"cannot look after the ledger's storage: {str(error) or repr(error)}"
            if isinstance(error, KubeError):
                self._keeper.absence = problem
        return not problem, problem

    @property
    def _keeps(self) -> bool:
        return self._backlog.store is self._keeper

    async def _rest(self, seconds: float) -> None:
        """Or until writes begin or cease to fail."""
        failed = bool(self._backlog.trouble)
        for _ in range(int(seconds)):
            if bool(self._backlog.trouble) == failed:
                await asyncio.sleep(1)

    async def _inherit(self) -> None:
        if not self._inherited:
            older = await bequest.read(self._kube)
            self._backlog.inherit(older)
            self._inherited, self._owes_discard = True, bool(older)
        elif self._owes_discard and not self._backlog:
            await bequest.discard(self._kube)
            self._owes_discard = False

    async def _claim(self) -> Object:
        """Empty if there is none, and none is needed."""
        claim = await self._kube.find(_CLAIMS, NAME, _SYSTEM)
        if not self._keeps:
            return claim or {}
        if not claim:
            return await self._kube.create(_CLAIMS, objects.claim(self._storage_class))
        if self._storage_class and "storageClassName" not in claim["spec"] and not objects.is_bound(claim):
            return await self._patch_claim({"spec": {"storageClassName": self._storage_class}})
        if _moved_to(claim):  # it is about to get history that the database lacks
            return await self._patch_claim({"metadata": {"annotations": {MOVED_ANNOTATION: None}}})
        return claim

    async def _tend(self, claim: Object) -> str:
        """What is still in the way."""
        store = self._backlog.store
        to_move = not self._keeps and objects.is_bound(claim) and _moved_to(claim) != store.name
        # A claim that is being deleted stays for as long as a pod uses it.
        leaving = "deletionTimestamp" in claim.get("metadata", {})
        if (self._keeps or to_move) and not leaving:
            self._keeper.absence = await self._run_keeper(claim)
            if self._keeper.absence:
                return self._keeper.absence
            if to_move:
                await self._move()
        if claim and (leaving or not self._keeps):
            await self._kube.delete(resources.STATEFUL_SETS, NAME, _SYSTEM)
        if self._former_file and self._former_file.is_file():
            await aside(_merge_live_file, self._former_file, store.merge)
        self._former_file = None
        return f"the ledger's claim {NAME} is being deleted" if leaving and self._keeps else ""

    async def _run_keeper(self, claim: Object) -> str:
        if objects.has_no_storage(claim):  # kube-scheduler would put off a pod made now for minutes
            return objects.absence(claim, None)
        own = await self._kube.get(resources.PODS, self._pod, _SYSTEM)
        service = await self._kube.get(resources.SERVICES, NAME, _SYSTEM)
        await self._kube.apply(resources.STATEFUL_SETS, objects.stateful_set(own, service))
        return objects.absence(claim, await self._kube.find(resources.PODS, POD, _SYSTEM))

    async def _move(self) -> None:
        store = self._backlog.store

        def carry() -> None:
            with tempfile.NamedTemporaryFile() as copy:
                self._keeper.download(Path(copy.name))
                store.merge(Path(copy.name))

        await aside(carry)
        await self._patch_claim({"metadata": {"annotations": {MOVED_ANNOTATION: store.name}}})
        await self._tell("LedgerMoved", f"all its history is in {store.name}; it may be deleted")

    async def _patch_claim(self, patch: Object) -> Object:
        return await self._kube.patch(_CLAIMS, NAME, patch, _SYSTEM)

    async def _tell(self, reason: str, message: str) -> None:
        """In the log and in an Event."""
        if message == self._told[0] and time.monotonic() < self._told[1]:
            return
        self._told, warning = (message, time.monotonic() + _REMIND_SECONDS), reason != "LedgerMoved"
        if warning:
            _log.warning("the ledger is not being stored; scheduling goes on", cause=message)
        else:
            _log.info("the ledger has moved", ledger=self._backlog.store.name)
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": _SYSTEM, "name": self._pod}
        if claim := self._its_claim:
            subject |= {"kind": _CLAIMS.kind, "name": NAME, "uid": claim["metadata"]["uid"]}
        with contextlib.suppress(ApiError):
            name = f"{NAME}.{time.time_ns():x}"
            body = event(name, subject, Notice(reason, message), warning, time.time())
            await self._kube.create(resources.EVENTS, body)


def _moved_to(claim: Object) -> str:
    return str(claim["metadata"].get("annotations", {}).get(MOVED_ANNOTATION, ""))


def _merge_live_file(file: Path, merge: Callable[[Path], bool]) -> None:
    from gpuyard.ledger.database import snapshot

    with tempfile.NamedTemporaryFile() as copy:
        snapshot(file, Path(copy.name))
        if merge(Path(copy.name)):
            _log.info("took over the history in this pod's own file", file=str(file))
