"""The one scheduling loop, for one term of office: from listing the cluster until something ends it.

Everything that the operator knows lives here and comes from the API server, so a new term is as good as
a restart.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import structlog

from gpuyard.controller import solver
from gpuyard.controller.adopting.handover import hand_over
from gpuyard.controller.adopting.served_kinds import ServedKinds
from gpuyard.controller.adopting.stand_ins import StandIns
from gpuyard.controller.leading.leadership import LeaderClient
from gpuyard.controller.observe_only import Observer
from gpuyard.controller.reading.causes import Causes
from gpuyard.controller.reading.configuration import Configuration
from gpuyard.controller.reading.idleness import Idleness
from gpuyard.controller.reading.jobs import PATIENCE, Jobs
from gpuyard.controller.reading.pods import Pods
from gpuyard.controller.reading.quarantine import Quarantine
from gpuyard.controller.watching.liveness import Vitals
from gpuyard.controller.watching.watches import KopfWatch, audit, follow
from gpuyard.controller.writing.admission import Admission
from gpuyard.controller.writing.applier import Applier
from gpuyard.controller.writing.arrays import Arrays
from gpuyard.controller.writing.events import Events
from gpuyard.controller.writing.hurry import Hurry
from gpuyard.controller.writing.keep_alive import KeepAlive
from gpuyard.controller.writing.orphans import Orphans
from gpuyard.controller.writing.reports import Reports
from gpuyard.controller.writing.scale_ups import ScaleUps
from gpuyard.controller.writing.statuses import Store
from gpuyard.controller.writing.vetting import Vetting
from gpuyard.controller.writing.writer import Context
from gpuyard.engine.faults import JobFault
from gpuyard.engine.model import Settings
from gpuyard.engine.plan import Action, Plan, Question
from gpuyard.engine.scheduler import Scheduler
from gpuyard.hooks import Decided, Hooks, Stored, Timed
from gpuyard.intake.catalog import Catalog
from gpuyard.kube import Object, resources

_FIRST_PRICES_SECONDS = 10
_EXPLAINED_AT_ONCE = 50
_REST_IN_A_PAUSE = 0.01
"""Short, since no other decision is made until the paused one is."""
_log = structlog.get_logger()


class Loop:
    def __init__(
        self,
        kube: LeaderClient,
        settings: Settings,
        hooks: Hooks,
        quarantine: Quarantine,
        prometheus_url: str | None,
    ) -> None:
        self._kube = kube
        self._hooks = hooks
        self._woken = asyncio.Event()
        self._unexplained = asyncio.Event()
        self._solver = solver.Solver()
        wake = self._woken.set
        catalog = Catalog(settings)
        self.ready = False
        self.state = Scheduler(settings)
        self._jobs = Jobs(kube, self.state, catalog, wake, quarantine)
        self._pods = Pods(self.state, catalog, wake, self._check_pods)
        self._configuration = Configuration(self.state, catalog, self._jobs, wake)
        self._events = Events(kube)
        context = Context(kube, self.state, catalog, self._jobs, self._pods, self._events, wake)
        stand_ins = self._stand_ins = StandIns(context)
        self._scale_ups = ScaleUps(context)
        self._kinds = ServedKinds(context, stand_ins, self._scale_ups.feed)
        self._jobs.on_change, self._pods.on_change = self._see_job, self._see_pod
        self._keep_alive = KeepAlive(context)
        self._orphans = Orphans(context)
        self._observer = Observer(context) if settings.observe_only else None
        admission = Admission(context)
        self._configuration.on_resource_quota = admission.see_quota
        handing_over = partial(hand_over, context, stand_ins.feeds, admission)
        store = Store(context, hooks)
        self._displaced = store.displaced
        self._applier = Applier(context, store, admission, handing_over)
        self._arrays = Arrays(context, store, self._applier.attend)
        self._vetting = Vetting(context, admission, self._on_vetted)
        self.idleness = Idleness(self.state, prometheus_url, wake)
        self._reports = Reports(context, self._configuration, self.idleness)
        self._causes = Causes(kube, self._pods, self._jobs.namespace_of)
        self._hurry = Hurry(context)
        self._own_feeds = (*self._configuration.configured.values(), self._jobs.feed)
        self._built_in_feeds = (*self._configuration.built_in, self._pods.feed, *stand_ins.feeds.values())
        self._feeds = (*self._own_feeds, *self._built_in_feeds)
        watched = (*self._feeds, *self._configuration.optional)
        self.vitals = Vitals(kube, watched, lambda: self.ready and self._woken.is_set())

    def stored_jobs(self) -> Iterator[Object]:
        return (job.obj for job in self._jobs.by_uid.values() if not job.deleted)

    def stored_teams(self) -> Iterator[Object]:
        settings = self._configuration.settings.values()
        return (one.obj for one in settings if one.obj.get("kind") == resources.VIRTUAL_CLUSTERS.kind)

    async def run(self, claim_signals: Callable[[], None]) -> None:
        """Ends only by being cancelled or by failing."""
        queues = [self._reports.queue, self._jobs.dry_runs.queue]
        if not self._observer:
            workers = (self._applier, self._vetting, self._events, self._stand_ins, self._causes, self._hurry)
            queues += [self._orphans.queue, self._applier.starts, self._applier.words]
            queues += [self._arrays.queue, self._keep_alive.queue, self._scale_ups.queue]
            queues += [worker.queue for worker in workers]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.vitals.run())
            for feed in self._own_feeds:
                tasks.create_task(KopfWatch(self._kube, feed).run(claim_signals))
            for feed in self._built_in_feeds:
                # An outage breaks every watch. A busy one is also cut for lagging, and that needs no audit.
                quiet = feed.resource in (resources.NAMESPACES, resources.LIMIT_RANGES)
                tasks.create_task(follow(self._kube, feed, self.vitals.doubt if quiet else lambda: None))
            for feed in self._feeds:
                tasks.create_task(audit(self._kube, feed))
            for optional in self._configuration.optional:
                tasks.create_task(optional.run(self._kube))
            tasks.create_task(self._kinds.run())
            for queue in queues:
                tasks.create_task(queue.run())
            await self._learn_the_cluster()
            tasks.create_task(asyncio.to_thread(solver.preload))
            self._pods.check_seats(self._jobs.key_of)
            self._configuration.recall()
            for uid, serial in self._displaced.recall():
                self.state.displaced(uid, serial)
            tasks.create_task(self._configuration.follow_lapses())
            if self._observer:
                tasks.create_task(self._observer.run(self._unexplained))
            else:
                self._stand_ins.begin()
                self._arrays.begin()
                tasks.create_task(self._explain())
            try:
                await self._schedule(tasks)
            finally:
                self._hooks.tell(lambda witness: witness.term_ended())

    async def _learn_the_cluster(self) -> None:
        """Nothing is decided before every kind is listed and, within reason, every job is priced."""
        for feed in (*self._feeds, *self._configuration.optional):
            await feed.listed.wait()
        await self._kinds.listed(_FIRST_PRICES_SECONDS)
        self._jobs.request_prices()
        await self._jobs.dry_runs.queue.lull(_FIRST_PRICES_SECONDS)
        if not self._observer:
            self._jobs.holds = self._orphans.holds
            self._orphans.look(at_all=True)
            await self._orphans.queue.lull(_FIRST_PRICES_SECONDS)
        self.ready = True
        _log.info("scheduling", jobs=len(self._jobs.by_uid))

    async def _schedule(self, tasks: asyncio.TaskGroup) -> None:
        first, watching = True, bool(self._observer)
        while True:
            if not self.state.paused:  # Only new jobs are read in a pause, so a cause to wake outlasts it.
                self._woken.clear()
            self.vitals.cycles += 1
            if not self._observer:
                self._orphans.look()
            touched = self._jobs.refresh()
            self._pods.tie_again()
            if reassigned := self._configuration.reassigned:
                self._pods.recharge(reassigned)
                self._configuration.hardware.recharge()
                reassigned.clear()
            if first:
                first = False
                self._hooks.tell(lambda witness: witness.term_began(self.state, self._statuses))
            self._name_teams(touched)
            now = time.time()
            with self._noting_faults():
                plan = self.state.cycle(now)
            if plan.set_back:
                _log.warning("the clock was set back", seconds=round(plan.set_back, 1))
            self._hooks.timed(Timed.CYCLE, time.time() - now)
            self._note_decisions(plan, now)
            if not self.state.configuration_changed:
                self._hooks.tell(lambda witness: witness.cycled(self.state))
                if not watching:
                    watching = True
                    tasks.create_task(self.idleness.run())
            for uid in () if self._observer else dict.fromkeys((*plan.changed, *touched)):
                self._applier.attend(uid)
            if not (self._observer or plan.unfinished):
                self._scale_ups.refresh()
            for name in plan.hurry:
                self._hurry.queue.add(name)
            for uid in plan.vet:
                self._vetting.ask(uid)
            for question in plan.questions:
                tasks.create_task(self._answer(question))
            self._reports.refresh_soon()
            self._unexplained.set()
            await self._rest(plan.wake_at, worked=time.time() - now)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except JobFault as fault:
            self._jobs.quarantine.note(fault, {uid: job.obj for uid, job in self._jobs.by_uid.items()})
            raise

    def _statuses(self) -> list[Stored]:
        now, jobs = time.time(), self._jobs.by_uid
        return [Stored(uid, job.spec, job.stored, now) for uid, job in jobs.items() if job.stored]

    def _name_teams(self, uids: list[str]) -> None:
        """The engine notes a job's team when it places the job. Until then it is the one it resolves to."""
        for uid in uids:
            if uid in self.state.jobs:
                spec, record = self.state.spec(uid), self.state.record(uid)
                if record.team != spec.team and not record.runs and not record.phase.finished:
                    self.state.set_job(spec, replace(record, team=spec.team))

    def _note_decisions(self, plan: Plan, now: float) -> None:
        jobs = self._jobs.by_uid
        for decision in plan.decisions:
            job, by = jobs.get(decision.job), jobs.get(decision.by)
            if job and job.spec:
                job.unpublished += (Decided(decision, job.spec, now, by.key if by else ""),)
                if decision.takes_quota:
                    self._displaced.note(job)
                if by and by is not job:
                    job.evictors += (decision.by,)
                if job.spec.family and decision.reason and decision.action in (Action.EVICT, Action.RELEASE):
                    record = self._jobs.record(job)
                    if record and record.stop and record.stop.at == self.state.now:
                        self._jobs.heritage.note(job.spec, record)
                self._applier.attend(decision.job)

    async def _rest(self, wake_at: float | None, worked: float) -> None:
        """Leave the watches and writes at least as much time as the cycle took, then wait for a cause.

        While many pods are being made, their events are left to gather: the API server is the bottleneck.
        """
        pause = min(20 * worked, 0.25) if self._applier.saturated else min(worked, 0.1)
        pause = min(pause, _REST_IN_A_PAUSE) if self.state.paused else pause
        await asyncio.sleep(pause if pause > 0.001 else 0)
        delays = [] if wake_at is None else [max(wake_at - time.time(), 0.001)]
        if self._jobs.held_back:
            delays.append(PATIENCE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(delays, default=None)):
                await self._woken.wait()

    async def _answer(self, question: Question) -> None:
        asked = time.monotonic()
        solution = await self._solver.answer(question.problem)
        self._hooks.timed(Timed.UNSOLVED if solution is None else Timed.SOLVED, time.monotonic() - asked)
        self.state.answer(question.key, solution)
        self._woken.set()

    async def _explain(self) -> None:
        """Work out why jobs wait, a few at a time, in the gaps that admissions leave."""
        while True:
            await self._unexplained.wait()
            await asyncio.sleep(0.02)
            await self._applier.lull(1)
            self._unexplained.clear()
            started = time.monotonic()
            with self._noting_faults():
                changed = self.state.explain(time.time(), _EXPLAINED_AT_ONCE)
            for uid in changed:
                self._applier.retell(uid)
            if self.state.paused:
                self._woken.set()
            elif self.state.unexplained:
                self._unexplained.set()
            await asyncio.sleep(3 * (time.monotonic() - started))

    def _see_job(self, key: str, obj: Object | None) -> None:
        self._stand_ins.see_gpu_job(key, obj)
        self._keep_alive.see(key, obj)

    def _see_pod(self, key: str, pod: Object | None) -> None:
        self._stand_ins.see_pod(key, pod)
        self._orphans.see_pod(key, pod)
        self._scale_ups.see_pod(key, pod)

    def _check_pods(self, uid: str) -> None:
        """A pod may turn up that no run wants, such as one whose creation got no reply."""
        if self.ready and not self._observer:
            self._applier.queue.add(uid, rank=1)

    def _on_vetted(self, uid: str) -> None:
        self._check_pods(uid)
        self._woken.set()
