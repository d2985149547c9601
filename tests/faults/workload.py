"""The jobs that run while faults strike: a random stream on one flavor, and a set scene on another.

Most jobs end when the test ends them, so a broken promise stays broken until the checker has seen it.
"""

import re
from collections import Counter
from contextlib import suppress

from gpuyard.kube import ApiError
from tests.faults.witness import verdict
from tests.scenarios.adopting import batch_job, gated_pod, marks
from tests.scenarios.stage import GUARANTEED, flavor, nodes, quota, task, team

GPUS_PER_NODE = 4
CROWD = 10
"""About how many of the stream's jobs are unfinished at a time. They ask for twice the GPUs there are."""
SCENE, ADOPTED, ARRAY = "scene-", "adopted-", "array-"
INDEXES = 3


class Workload:
    def __init__(self, stage, witness, chance):
        self._stage, self._cluster, self._witness, self._chance = stage, stage.cluster, witness, chance
        self._protected = set()
        self._disturbed = Counter()
        self._scenes = 0
        self.replicas = {}
        """Of each job that is expected to finish."""

    def set_up(self):
        """Teams a and b own counts, c owns a node as a cell, and one node is nobody's."""
        stream = nodes(4), flavor(), team("a", 4), team("b", 4), team("c", quota(cells={"node": 1}))
        owner, guest = team("owner", quota(4, "m60")), team("guest", quota(0, "m60"))
        self._stage.configure(*stream, nodes(2, product="m60"), flavor("m60"), owner, guest)
        for _ in range(CROWD):
            self._submit_at_random()

    def step(self):
        """End a job or a single pod, and submit a job, as far as that keeps the crowd's size."""
        chance, running = self._chance, self._in_phase("Running")
        if running and len(self.unfinished()) >= CROWD:
            pods = self._witness.live_pods(chance.choice(running))
            self._end(pods[:1] if chance.random() < 0.2 else pods)
        if len(self.unfinished()) <= CROWD + 2:
            self._submit_at_random()

    def drain(self):
        def finished():
            for name in self.unfinished():
                self._end(self._witness.live_pods(name))
            return not self.unfinished()

        self._cluster.wait(finished, "every job to finish", timeout=90)

    def unfinished(self):
        jobs = self._witness.jobs
        return [name for name in self.replicas if "finishedAt" not in jobs[name].status]

    def wrongs(self):
        jobs, found = self._witness.jobs, []
        for name, replicas in self.replicas.items():
            ran = [name]
            if name.startswith(ARRAY):
                ran = [index for index in list(jobs) if re.fullmatch(rf"{name}-\w+-\d", index)]
                if len(ran) != INDEXES or jobs[name].status.get("phase") != "Succeeded":
                    found.append(f"{name} had the jobs {ran}, and ended as {jobs[name].status}")
            terms = {"protected": name in self._protected, "disturbed": self._disturbed[name]}
            found += [wrong for one in ran for wrong in verdict(one, jobs[one], replicas, **terms)]
        return found

    def running_gpu_jobs(self):
        own = [name for name in self._in_phase("Running") if not name.startswith(ADOPTED)]
        return [name for name in own if self._witness.live_pods(name)]

    def delete_a_job_and_a_pod(self):
        """Returns once the witness has seen it."""
        running = self.running_gpu_jobs()
        for name in running[:1]:
            del self.replicas[name]
            self._cluster.delete("GpuJob", name)
            self._cluster.wait(lambda name=name: self._witness.jobs[name].gone)
        for name in running[-1:] if len(running) > 1 else ():
            self._disturbed[name] += 1
            for pod in sorted(self._witness.live_pods(name), key=_replica)[:1]:
                if _replica(pod) == 0:
                    self._cluster.delete("Pod", pod["metadata"]["name"], grace=0)
                    self._cluster.wait(lambda pod=pod: pod["metadata"]["uid"] not in self._witness.pods)

    def set_the_scene(self):
        """Two borrowers fill a node, and only one can run elsewhere. Returns what sets off the reclaim."""
        self._scenes += 1
        mover, victim, owner = self._cast()
        self._submit(mover, task(1, 2, "m60"), team="guest")
        self._until(mover, "Running", 1)
        node = self._witness.jobs[mover].status["placement"][0]["node"]
        self._submit(victim, task(1, 2, "m60", on=node), team="guest")
        self._until(victim, "Running", 1)
        return lambda: self._submit(owner, task(2, 2, "m60", on=node), team="owner", **GUARANTEED)

    def scene_is_played(self):
        return [self._state(name) for name in self._cast()] == [
            ("Running", 2),
            ("Pending", 1),
            ("Running", 1),
        ]

    def clear_the_scene(self):
        mover, victim, owner = self._cast()
        stops = [self._witness.jobs[name].stops for name in (mover, victim, owner)]
        assert stops == [["Moved"], ["Preempted"], []], stops
        self._end(self._witness.live_pods(owner) + self._witness.live_pods(mover))
        self._until(victim, "Running", 2)
        self._end(self._cluster.wait(lambda: self._witness.live_pods(victim)))
        for name, attempt in ((mover, 2), (victim, 2), (owner, 1)):
            self._until(name, "Succeeded", attempt)

    def _cast(self):
        return [f"{SCENE}{self._scenes}-{role}" for role in ("mover", "victim", "owner")]

    def _state(self, name):
        status = self._witness.jobs[name].status
        return status.get("phase"), status.get("attempt")

    def _until(self, name, phase, attempt):
        what = f"{name} to be {phase} in attempt {attempt}"
        self._cluster.wait(lambda: self._state(name) == (phase, attempt), what, timeout=60)

    def _in_phase(self, phase):
        return [n for n in self.unfinished() if not n.startswith(SCENE) and self._state(n)[0] == phase]

    def _submit_at_random(self):
        chance = self._chance
        if len(self._disturbed) % 4 == 1:
            return self._adopt_at_random()
        if len(self._disturbed) % 8 == 3:  # Its indexes end by themselves.
            work = task(1, 1, "k80", duration=f"{chance.randrange(1500)}ms")
            array = {"indexes": f"0-{INDEXES - 1}", "maxParallel": 2}
            return self._submit(f"{ARRAY}{len(self._disturbed)}", work, team=chance.choice("ab"), array=array)
        replicas, gpus, minimum = chance.choice(
            [(1, 1, None), (1, 2, None), (1, 3, None), (1, 4, None), (2, 1, None), (2, 2, None), (3, 1, 1)]
        )
        behaviour = {"stop_delay": chance.choice(["0s", "0s", "200ms"])}
        if chance.random() < 0.25:
            behaviour["duration"] = f"{chance.randrange(1500)}ms"
        spec = chance.choice([{}, {}, GUARANTEED, {"schedulingClass": "Opportunistic"}])
        work = task(replicas, gpus, "k80", minimum=minimum, **behaviour)
        self._submit(f"job-{len(self._disturbed)}", work, team=chance.choice("abc"), **spec)

    def _adopt_at_random(self):
        """In turn a Job, which can be evicted, and a bare pod, which can't."""
        chance, name = self._chance, f"{ADOPTED}{len(self._disturbed)}"
        options = {"gpus": chance.randint(1, 2), "team": chance.choice("ab"), "notes": marks(flavors="k80")}
        bare = len(self._disturbed) % 8 == 5
        self._disturbed[name], self.replicas[name] = 0, 1 if bare else 2
        if bare:
            self._protected.add(name)
        self._cluster.create(gated_pod(name, **options) if bare else batch_job(name, 2, **options))

    def _submit(self, name, work, **spec):
        """One job in twenty is kept to the end, to be found finished by every later restart."""
        if len(self._disturbed) % 20:
            spec["ttlSecondsAfterFinished"] = 3
        self._disturbed[name] = 0
        self.replicas[name] = work["replicas"]
        if spec.get("schedulingClass") == "Guaranteed":
            self._protected.add(name)
        self._stage.submit(name, work, **spec)

    def _end(self, pods):
        for pod in pods:
            with suppress(ApiError):  # it may just have been evicted
                self._cluster.tell_pod(pod["metadata"]["name"], duration="0s")


def _replica(pod):
    return int(pod["metadata"]["labels"]["gpuyard.io/replica"])
