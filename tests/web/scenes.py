"""States filled directly, for the page and the metrics to describe."""

import random
import time
from dataclasses import replace

from benchmarks.synthetic import Cluster, resources
from gpuyard.api.units import format_time
from gpuyard.engine.model import Flavor, JobSpec, Level, Node, Pod, Quota, Reservation, Settings, Task, Team
from gpuyard.engine.plan import Action
from gpuyard.engine.usage import Allowance
from gpuyard.intake.status import job_status
from gpuyard.ledger.entries import Beat
from gpuyard.web.sight import Sight
from tests.controller.yard import job, task
from tests.ledger import books

GPU = "nvidia.com/gpu"
DAY = 86400


class Scene(Cluster):
    def __init__(self, nodes, per_rack=4, **quotas):
        super().__init__(0, [Team(name, (Quota("h100", gpus),)) for name, gpus in quotas.items()], Settings())
        self.now = time.time()
        self.state.remove_flavor("gpu")
        self.state.set_flavor(Flavor("h100", topology=(Level("rack", "rack"),)))
        for index in range(nodes):
            rack = (("rack", f"r{index // per_rack + 1}"),)
            self.state.set_node(Node(f"node-{index + 1}", resources(8, 110), labels=rack))

    def add(self, name, team, gpus, pods=1, user="", age=0, **fields):
        self.submitted += 1
        task = Task("worker", resources(gpus, 1), GPU, pods, pods, limits=resources(gpus, 1)[:2])
        about = {"user": user, "needs_vetting": False, **fields}
        self.state.set_job(
            JobSpec(name, f"{team}/{name}", team, (task,), self.now - age, self.submitted, **about)
        )

    def change(self, node, **fields):
        self.state.set_node(replace(self.state.nodes[node], **fields))

    def stored(self):
        """Its jobs, as the operator would have written them."""
        for spec, record, _ in self.state.each_job():
            namespace, name = spec.name.split("/")
            meta = {"name": name, "namespace": namespace, "uid": spec.uid}
            tasks = [task(one.name, one.replicas, one.gpus) for one in spec.tasks]
            obj = job(name, *tasks, team=spec.team, user=spec.user)
            obj["metadata"] = meta | {"creationTimestamp": format_time(int(spec.created))}
            yield obj | {"status": job_status(record, obj, self.now)}

    def sight(self):
        async def load(node):
            return [{"card": str(card), "slice": "", "busy": 97 - 11 * card} for card in range(8)]

        jobs = list(self.stored())
        ages = enumerate(self.state.teams)
        teams = [{"metadata": {"name": name, "creationTimestamp": format_time(at)}} for at, name in ages]
        return Sight(self.state, lambda: jobs, lambda: teams, load)

    def settle(self):
        self.run()
        self.state.explain(self.now)
        return self.state


def small():
    """Eight nodes with something of everything."""
    scene = Scene(8, vision=24, speech=16, robotics=12)
    state, now = scene.state, scene.now
    personal = (("", Allowance(500)),)
    state.set_team(replace(state.teams["vision"], allowance=Allowance(20_000), personal_allowances=personal))
    scene.change("node-8", cordoned=True)
    state.set_pod(Pod("serving/triton", "node-7", resources(2, 1)))
    thesis = Reservation("thesis", "h100", team="robotics", nodes=("node-4",), reason="Thesis deadline")
    state.set_reservation(replace(thesis, start=now - DAY / 2, end=now + 4 * DAY))
    firmware = Reservation("firmware", "h100", nodes=("node-8",), reason="Firmware update")
    state.set_reservation(replace(firmware, start=now + 6 * DAY, end=now + 8 * DAY))
    ada, bo = ({"user": user, "user_limits": (("gpus", n),)} for user, n in (("ada", 24), ("bo", 6)))
    for wave in (
        [("pretrain", "vision", 8, 2, ada | {"time_limit": 5 * 3600}), ("asr", "speech", 4, 1, bo)],
        [("detect", "vision", 4, 1, ada), ("tts", "speech", 2, 1, bo), ("grasp", "robotics", 4, 1, {})],
        [("segment", "vision", 4, 1, {"user": "chen"}), ("eval", "speech", 1, 1, {"user": "dara"})],
        [("sweep", "vision", 4, 1, {"user": "chen"}), ("walk", "robotics", 2, 1, {"user": "eli"})],
        [("finetune", "vision", 8, 2, {"user": "chen", "age": 2400}), ("diarize", "speech", 2, 1, bo)],
    ):
        for name, team, gpus, pods, fields in wave:
            scene.add(name, team, gpus, pods, **fields)
        scene.settle()
    return scene


def large(nodes=1000, waiting=5000):
    teams = ["vision", "speech", "robotics", "language", "biology", "climate", "physics", "infra"]
    scene = Scene(nodes, per_rack=16, **dict.fromkeys(teams, nodes * 7 // 8))
    for number in range(nodes * 2):
        team, gpus = scene.random.choices(teams, range(8, 0, -1))[0], scene.random.choice((1, 2, 4, 8, 8))
        scene.add(f"train-{number}", team, gpus, user=f"user-{number % 300}")
    scene.settle()
    for number in range(waiting):
        scene.add(f"sweep-{number}", teams[number % 2], 8, user=f"user-{number % 10}")
    scene.settle()
    return scene


def a_week_of(ledger, burst, **sizes):
    """Each team runs jobs of up to so many GPUs. For two minutes, vision held `burst` more."""
    now, dice, entries = (time.time() - books.MIDNIGHT) / 3600, random.Random(1), []
    runs = [("vision", now - 3, now - 2.97, burst, True)]
    for team, most in sizes.items():
        for lane in range(3):
            starts = [now - 170 + 5 * n + dice.random() for n in range(34)]
            runs += [(team, at, at + dice.uniform(2, 4), dice.randint(1, most), lane == 2) for at in starts]
    for number, (team, start, end, gpus, borrowed) in enumerate(runs):
        spec, run = books.job(f"j{number}", team, "ada", gpus), books.run(start, "node-1", borrowed=borrowed)
        entries += [books.started(spec, run), books.decided(spec, min(end, now), Action.RELEASE, run)]
    ledger.hear(books.census(now - 200), *sorted(entries, key=lambda entry: entry.at), Beat(time.time()))
    return ledger
