"""Whatever the schemas accept goes through intake, the engine, the status writers and the pod builders.

To search further: GPUYARD_FUZZ=5000 pytest tests/robustness/test_any_object.py
"""

import itertools
import json
import os
from collections import Counter
from contextlib import suppress
from itertools import accumulate
from random import Random

from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from gpuyard.api.job_status import JobStatus
from gpuyard.api.units import format_time
from gpuyard.controller.reading.configuration import Configuration
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.engine.model import Settings
from gpuyard.engine.record import Stage
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.pods import read_pod
from gpuyard.intake.reports import flavor_status, team_status
from gpuyard.intake.reservations import reservation_status
from gpuyard.intake.rows import key_of
from gpuyard.intake.status import job_status, read_record
from gpuyard.web import pages
from gpuyard.web.jobs import job as job_page
from gpuyard.web.sight import Sight
from gpuyard.web.site import overview
from gpuyard.workloads import Refused, workload_of
from tests.robustness import hostile

START = 1e9
PODS_PLAYED = 12
"""Of one run. The rest never appear."""
LARGEST_STATUS = 2**20


class Play:
    """The objects are the API server's part; `restart` reads them as a new operator would."""

    def __init__(self, seed):
        rng = self.rng = Random(seed)
        self.now, self.versions, self.seen = START, itertools.count(1), Counter()
        good = {"allocatable": {hostile.GOOD: "8", "pods": "1000000"}}
        good["conditions"] = [{"type": "Ready", "status": "True"}]
        objects = [{"kind": "Node", "metadata": {"name": "good"}, "status": good}, *hostile.bystanders()]
        objects += [*(hostile.node(rng, name) for name in hostile.NODES), *hostile.settings(rng)]
        self.surroundings = {(obj["kind"], obj["metadata"]["name"]): self.stored(obj) for obj in objects}
        self.jobs = [self.stored(hostile.resource(rng, "GpuJob", f"j{n}")) for n in range(8)]
        for obj in (*self.jobs, *self.surroundings.values()):
            if obj["kind"] != "Node" and rng.random() < 0.3:
                obj["status"] = hostile.status(rng, obj["kind"])
        strays = (hostile.stray_pod(rng, f"p{n}", self.jobs) for n in range(rng.randint(0, 2)))
        self.pods = {pod["metadata"]["name"]: pod for pod in strays}

    def stored(self, obj):
        n = next(self.versions)
        meta = {"uid": f"u{n}", "resourceVersion": str(n), "generation": 1}
        meta |= {"namespace": "default"} if obj["kind"] == "GpuJob" else {}
        return obj | {"metadata": obj["metadata"] | meta | {"creationTimestamp": format_time(self.now)}}

    def restart(self):
        state, catalog = self.state, self.catalog = Scheduler(Settings()), Catalog(Settings())
        shown = Configuration(state, catalog, Jobs(None, state, catalog, lambda: None), lambda: None)
        self.feeds = {feed.resource.kind: feed for feed in (*shown.configured.values(), *shown.built_in)}
        for obj in self.surroundings.values():
            self.feeds[obj["kind"]].observe(obj)
        for job in self.jobs:
            json.dumps(workload_of(job, catalog).probes(), sort_keys=True)
            state.set_job(catalog.read_job(job), read_record(job))
        for pod in filter(None, map(read_pod, self.pods.values())):
            state.set_pod(pod)

    def edit_surroundings(self):
        obj = self.rng.choice([*hostile.settings(self.rng), hostile.node(self.rng, "n1")])
        obj = self.surroundings[obj["kind"], obj["metadata"]["name"]] = self.stored(obj)
        self.feeds[obj["kind"]].observe(obj)
        for job in self.jobs:
            self.state.set_job(self.catalog.read_job(job))

    def step(self):
        state, good = self.state, self.stored(hostile.good_job("good"))
        state.set_job(self.catalog.read_job(good))
        plan = state.cycle(self.now)
        for _ in range(10):  # long work goes on in slices
            if plan.unfinished and not state.record(good["metadata"]["uid"]).entitlement:
                earlier, plan = plan, state.cycle(self.now)
                plan.vet[:0], plan.questions[:0] = earlier.vet, earlier.questions
        assert state.record(good["metadata"]["uid"]).entitlement, "the good job waits"
        state.remove_job(good["metadata"]["uid"])
        for _ in range(100):
            for uid in plan.vet:
                state.vetted(uid)
            for question in plan.questions:
                state.answer(question.key, None)
            plan = state.cycle(self.now)
            if not (plan.vet or plan.questions) and (plan.wake_at is None or plan.wake_at > self.now):
                break
        else:
            raise AssertionError("the engine does not come to rest")
        state.explain(self.now)
        self.report()
        for job in self.jobs:
            self.apply(job, state.record(job["metadata"]["uid"]))

    def report(self):
        for kind, known, report, write in (
            ("ResourceFlavor", self.state.flavors, self.state.flavor_report, flavor_status),
            ("VirtualCluster", self.state.teams, self.state.team_report, team_status),
            ("Reservation", self.state.reservations, self.state.reservation_report, reservation_status),
        ):
            for name in known:
                obj = self.surroundings[kind, name]
                obj["status"] = storable(write(report(name), obj, self.now))

    def apply(self, job, record):
        job["status"] = storable(job_status(record, job, self.now))
        JobStatus.model_validate(job["status"])
        self.seen.update([record.phase, record.reason, record.entitlement])
        for run in (run for run in record.runs[:PODS_PLAYED] if run.stage is Stage.STARTING):
            with suppress(Refused):
                for spot in run.spots[:PODS_PLAYED]:
                    pod, _ = workload_of(job, self.catalog).pod_and_claim(record.attempt, run, spot)
                    pod["spec"]["nodeName"] = spot.node
                    phase = self.rng.choice(["Running"] * 9 + ["Pending", "Failed", "Succeeded"])
                    pod["status"] = {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}
                    if read := read_pod(pod):
                        self.pods[read.name] = pod
                        self.state.set_pod(read)
                self.state.pods_created(job["metadata"]["uid"], run.serial)

    def run(self):
        with capture_logs() as log:
            self.restart()
            self.step()
            for _ in range(5):
                self.now += self.rng.choice([0, 1, 1, 61, 601, 10**7])
                if self.rng.random() < 0.4:
                    for job in self.jobs:
                        if self.rng.random() < 0.5:
                            job["status"] = hostile.damage(self.rng, "GpuJob", job["status"])
                    self.restart()
                elif self.rng.random() < 0.4:
                    self.edit_surroundings()
                self.step()
        assert not [entry for entry in log if entry["log_level"] == "error"]
        return self.seen


def storable(status):
    """The API server takes only finite numbers of 64 bits, and objects of a limited size."""

    def int64(digits):
        assert -(2**63) <= int(digits) < 2**63, status
        return int(digits)

    text = json.dumps(status, allow_nan=False)
    assert len(text) < LARGEST_STATUS
    return json.loads(text, parse_int=int64)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    max_examples=int(os.environ.get("GPUYARD_FUZZ", 100)),
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 2**32))
@example(12)
@example(457)
@example(2072)
@example(8080)
def test_nothing_raises_and_a_good_job_is_admitted_at_once(seed):
    Play(seed).run()


def test_a_placement_without_pods_does_not_count_as_success():
    play = Play(0)
    run = {"run": 1, "entitlement": "InQuota", "stage": "Created", "since": format_time(START)}
    job = play.stored(hostile.good_job("hollow"))
    job["status"] = {"phase": "Running", "attempt": 1, "virtualCluster": "good", "placement": [run]}
    play.jobs = [job]
    play.restart()
    play.step()
    assert (job["status"]["phase"], job["status"]["attempt"]) == ("Admitted", 2)


def test_the_objects_get_further_than_being_turned_away():
    wanted = {"Running", "InQuota", "Borrowed", "Failed", "InvalidSpec", "NeverFits"}
    assert any(wanted <= seen.keys() for seen in accumulate(Play(seed).run() for seed in range(40)))


def test_every_page_of_the_dashboard_can_be_made_of_them():
    for play in map(Play, range(12)):
        play.run()
        state = play.state
        sight = Sight(state, lambda play=play: play.jobs, list, None)
        named = {pages.team: state.teams, pages.node: state.nodes, pages.reservation: state.reservations}
        named |= {job_page: map(key_of, play.jobs), pages.person: [""], pages.search: ["j"]}
        made = [page(sight, name) for page, names in named.items() for name in names]
        assert made[-1]["jobs"]["total"] >= 8
        json.dumps([made, overview(state)], allow_nan=False)
