"""Inflicts one fault after another on a working operator. A fault counts only once it is seen to strike."""

import itertools
import time
from collections import Counter, defaultdict

from tests.controller.proxy import BODY, is_write
from tests.controller.webhook import NAME, Webhook
from tests.controller.yard import manifest, task
from tests.faults.workload import SCENE
from tests.scenarios.stage import nodes
from tests.support.etcd import Etcd
from tests.support.promises import promises_hold

PATIENCE = 60
"""After an outage, kube-scheduler alone may take half a minute to reconnect."""


class Ordeal:
    def __init__(self, stage, replicas, proxy, sabotage, workload, witness, chance):
        self._stage, self._cluster, self._replicas = stage, stage.cluster, replicas
        self._proxy, self._sabotage, self._chance = proxy, sabotage, chance
        self._workload, self._witness = workload, witness
        self._numbers = itertools.count()
        self.seconds = defaultdict(list)
        """By kind, for each fault, from setting it up until the checker was content."""
        self.kinds = {
            "kill -9 at a random instant": self._kill,
            "kill -9 between two writes of a plan": lambda: self._kill_after(chance.randint(1, 8)),
            "API server restart, with deletions": self._restart_the_api_server,
            "expired watches (410)": self._expire_watches,
            "409 replies": lambda: self._spoil(409),
            "429 replies": lambda: self._spoil(429),
            "500 replies": lambda: self._spoil(500),
            "lost replies": lambda: self._spoil("lost"),
            "rotated token": self._rotate_the_token,
            "jobs restored with new UIDs": self._restore_the_jobs,
            "solver hangs": lambda: self._break_the_solver("hang-the-solver", "is late"),
            "solver crashes": lambda: self._break_the_solver("crash-the-solver", "failed"),
        }
        self.slow_kinds = {
            "leader stopped": self._stop_the_leader,
            "leader frozen": self._freeze_the_leader,
            "webhook hangs": lambda: self._break_a_webhook(lambda review: "hang"),
            "webhook fails real pods": lambda: self._break_a_webhook(
                lambda r: None if r["dryRun"] else "fail"
            ),
            "etcd restored": lambda: self._restore_etcd(bump=False),
            "etcd restored, revision bumped": lambda: self._restore_etcd(bump=True),
        }
        """These take long or need two replicas, and have tests of their own."""

    def inflict(self, kind, fault=None):
        """Returns whether it struck."""
        began = time.monotonic()
        print(f"{sum(map(len, self.seconds.values())) + 1}: {kind}")
        struck = (fault or (self.kinds | self.slow_kinds)[kind])() is not False
        promises_hold(self._cluster, timeout=PATIENCE)
        self._witness.check()
        assert {replica.get("/healthz") for replica in self._replicas.members} == {(200, "ok\n")}
        if struck:
            self.seconds[kind].append(time.monotonic() - began)
        return struck

    def kill_in_every_gap(self):
        """After the plan's first write, then after its second, until it has no more."""
        writes = 1
        while self.inflict("kill -9 between two writes of a plan", lambda n=writes: self._kill_after(n)):
            writes += 1

    def table(self):
        rows = [(kind, self.seconds[kind]) for kind in self.kinds | self.slow_kinds]
        rows.append(("All", [one for _, seconds in rows for one in seconds]))
        lines = [f"| {kind} | {len(s)} | {sum(s) / len(s):.1f} | {max(s):.1f} |" for kind, s in rows]
        return "\n".join(["| Fault | Count | Mean, s | Longest, s |", "|---|---|---|---|", *lines])

    def _wait(self, condition, what=None):
        return self._cluster.wait(condition, what, PATIENCE)

    def _work_until(self, struck):
        for _ in range(50):
            self._workload.step()
            deadline = time.monotonic() + 0.5
            self._wait(lambda deadline=deadline: struck() or time.monotonic() > deadline)
            if struck():
                return
        raise AssertionError(f"the fault never struck\n{self._cluster.describe()}")

    def _kill(self):
        leader = self._replicas.leader()
        self._workload.step()
        time.sleep(self._chance.expovariate(10))  # the instant is the fault
        with leader.down():
            self._workload.step()

    def _stop_the_leader(self):
        leader = self._replicas.leader()
        self._workload.step()
        assert leader.stop() == 0
        self._workload.step()
        assert self._replicas.leader() is not leader
        leader.start()

    def _freeze_the_leader(self):
        leader = self._replicas.leader()
        (standby,) = set(self._replicas.members) - {leader}
        self._workload.step()
        with leader.frozen():
            self._workload.step()
            self._wait(lambda: standby.get("/readyz") == (200, "ok\n"))
            self._workload.step()
        self._wait(lambda: leader.get("/readyz") == (200, "standing by\n"))

    def _break_a_webhook(self, fault):
        """For a namespace of its own. The promises must hold for the others meanwhile."""
        cluster, names = self._cluster, [f"ill-{next(self._numbers)}" for _ in range(10)]
        cluster.add_namespace("ill")
        cluster.apply(manifest("VirtualCluster", "ill", {"namespaces": ["ill"]}))
        with Webhook(cluster) as webhook:
            webhook.install("ill", "pods", timeout=4)
            webhook.fault = fault
            for name in names:
                distinct = task(
                    gpus=0, pod_spec={"activeDeadlineSeconds": self._chance.randrange(999, 10**8)}
                )
                self._stage.submit(name, distinct, namespace="ill", team="ill")
            self._workload.step()
            for name in names:
                self._stage.until(name, "ill", phase="Pending", saying=NAME)
            promises_hold(cluster, timeout=PATIENCE)
            for name in names:
                cluster.delete("GpuJob", name, "ill")
            # A pod that waits for the webhook would be let in when that goes.
            self._wait(lambda: not webhook.hanging)

    def _restore_etcd(self, bump):
        """After the snapshot a running job is deleted, and others get its GPUs."""
        etcd, leader = Etcd(self._cluster.sandbox), self._replicas.leader()
        while not (running := self._workload.running_gpu_jobs()):  # Adopted work may have all the GPUs.
            self._work_until(self._workload.running_gpu_jobs)
        doomed = running[0]
        noticed = self._replicas.log().count("etcd was restored")
        with self._witness.away():
            with leader.frozen():
                etcd.snapshot()
            self._cluster.delete("GpuJob", doomed)
            promises_hold(self._cluster, timeout=PATIENCE)
            self._proxy.fault = lambda request: 503
            etcd.restore(bump=bump)
        self._proxy.fault = lambda request: None
        self._wait(
            lambda: (
                self._replicas.log().count("etcd was restored") > noticed
                or self._replicas.leader() is not leader
            )
        )
        self._workload.step()

    def _restore_the_jobs(self):
        """With their statuses. Their pods run on, and have no owner."""
        cluster = self._cluster
        with self._replicas.down():
            for job in cluster.list("GpuJob", "default"):
                name = job["metadata"]["name"]
                if not job["metadata"].get("ownerReferences") and job.get("status", {}).get("placement"):
                    cluster.delete("GpuJob", name, propagation="Orphan")
                    self._wait(lambda name=name: not cluster.find("GpuJob", name))
                    cluster.create(manifest("GpuJob", name, job["spec"]))
                    cluster.patch("GpuJob", name, {"status": job["status"]}, subresource="status")
        self._workload.step()

    def _kill_after(self, count):
        writes = Counter()

        def fault(request):
            if is_write(request) and "dryRun" not in request.query and not request.path.endswith("/events"):
                named = SCENE in request.path or SCENE.encode() in request[BODY]
                if named and not (request.method == "DELETE" and "/gpujobs/" in request.path):
                    writes["all"] += 1
                    return "held" if writes["all"] > count else None

        reclaim, leader = self._workload.set_the_scene(), self._replicas.leader()
        self._workload.step()
        self._proxy.fault = fault
        reclaim()
        self._wait(lambda: writes["all"] > count or self._workload.scene_is_played())
        if struck := writes["all"] > count:
            leader.kill()
        self._proxy.fault = lambda request: None
        if struck:
            leader.start()
        self._finish_the_scene()
        return struck

    def _finish_the_scene(self):
        self._wait(self._workload.scene_is_played, "the reclaim")
        promises_hold(self._cluster, timeout=PATIENCE)
        self._workload.clear_the_scene()

    def _restart_the_api_server(self):
        """The operator is let back in only after the deletions, and gets no event for them."""
        sandbox, proxy = self._cluster.sandbox, self._proxy
        self._workload.step()
        sandbox.stop_api_server()
        proxy.fault = lambda request: 503
        sandbox.start_api_server()
        self._workload.delete_a_job_and_a_pod()
        self._cluster.delete("Node", "m60-2")
        proxy.fault = lambda request: None
        self._wait(lambda: self._cluster.get("ResourceFlavor", "m60")["status"]["nodes"] == 1)
        self._stage.configure(nodes(1, product="m60", first=2))

    def _expire_watches(self):
        """What happens just before is never delivered, so only a new listing can show it."""
        self._proxy.muted = lambda path: True
        self._workload.step()
        self._wait(lambda: self._proxy.end_watches(expired=True))

    def _spoil(self, how):
        """Up to three requests, among the next few. A 429 or a 500 hits reads and the Lease too."""
        script = [None] * self._chance.randint(0, 2) + [how] * self._chance.randint(1, 3)

        def fault(request):
            if script and (is_write(request) or how in (429, 500)):
                return script.pop(0)

        self._proxy.fault = fault
        self._work_until(lambda: not script)

    def _rotate_the_token(self):
        before = self._proxy.turned_away
        self._proxy.rotate_token()
        self._proxy.end_watches()
        self._work_until(lambda: self._proxy.turned_away > before)

    def _break_the_solver(self, order, complaint):
        def complaints():
            return self._replicas.log().count(f"the solver {complaint}")

        reclaim, before = self._workload.set_the_scene(), complaints()
        with self._sabotage(order):
            self._workload.step()
            reclaim()
            self._wait(self._workload.scene_is_played, "the reclaim without a solver")
        assert complaints() > before
        self._finish_the_scene()
