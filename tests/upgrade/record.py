"""Records what today's operator stores, on the sandbox: `python -m tests.upgrade.record NAME`.

NAME is the API's version and the ledger's revision, such as v1alpha1-0001. Record a new set whenever what is
stored changes. Those of earlier versions stay as they are.
"""

import json
import re
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from gpuyard.api.kinds import KINDS
from gpuyard.intake.status import read_record
from gpuyard.ledger.location import locate
from gpuyard.ledger.queries import answer
from gpuyard.sandbox import Sandbox
from tests.controller.yard import manifest
from tests.scenarios.adopting import batch_job, gated_pod, join
from tests.scenarios.stage import GUARANTEED, Stage, flavor, nodes, quota, task, team
from tests.support.cluster import Cluster
from tests.support.operator import Operator
from tests.support.prometheus import serving

FIXTURES = Path(__file__).with_name("fixtures")


def plain(record):
    """A record as JSON values."""
    return json.loads(json.dumps(asdict(record), default=sorted))


def set_up(stage):
    cards = [{"uuid": f"GPU-{n}", "resource": "nvidia.com/gpu", "card": n} for n in range(2)]
    shared = [{"uuid": "GPU-2", "resource": "nvidia.com/gpu", "card": 0, "memory": "24Gi"}]
    people = {
        "defaultGroup": "staff",
        "groups": [{"name": "staff", "limits": {"gpus": 2}, "budget": {"amount": 50}}],
    }
    stage.configure(
        nodes(8, per_rack=4) + nodes(1, product="v100"),
        nodes(1, 2, "a100", annotations={"gpuyard.io/devices": json.dumps(cards)}),
        nodes(1, 1, "l4", annotations={"gpuyard.io/devices": json.dumps(shared)}),
        flavor(racks=True),
        flavor("l4", devices={"assignment": "VisibleDevices", "fractions": "WithinTeam"}),
        team("notebooks", quota(1, "l4")),
        flavor("v100", price=2.5),
        flavor("a100", devices={"assignment": "VisibleDevices"}),
        team("a", quota(10), quota(4, "v100"), limits={"cpu": 64, "memory": "1Ti"}),
        team("guest", quota(0), quota(0, "v100"), weight=0.5),
        team("shaped", quota(cells={"node": 1, 2: 1})),
        team("booked", 4),
        team("lab", quota(2, "a100"), people=people, parent="school", idle={"after": "1s", "action": "Warn"}),
        manifest("VirtualCluster", "school", {"budget": {"amount": 900, "period": "Quarter"}}),
    )
    booking = {"virtualCluster": "booked", "flavor": "k80", "nodeCount": 1}
    for name, spec in {
        "now": booking | {"end": "2098-01-01T00:00:00Z", "reason": "Thesis"},
        "later": booking | {"start": "2099-01-01T00:00:00Z"},
        "repair": {"nodes": ["k80-8"], "start": "2097-01-01T00:00:00Z", "end": "2097-01-02T00:00:00Z"},
    }.items():
        stage.cluster.apply(manifest("Reservation", name, spec))
    stage.reports("Reservation", "now", phase="Active")
    stage.reports("Reservation", "later", phase="Scheduled")


def play(stage):
    impatient = {"timeout": "1s", "backoffBaseSeconds": 1800}
    lingering = {"pod_spec": {"terminationGracePeriodSeconds": 3600}, "stop_delay": "never"}
    stage.run("evicted", task(1, 4, "v100", **lingering), team="guest", user="bob", portability=0)
    running, unready = {"phase": "Running", "entitlement": "InQuota"}, task(ready=False)
    jobs = {
        "cell": ([task(1, 4)], {"team": "shaped"}, running),
        "part-cell": ([task(1, 2)], {"team": "shaped"}, running),
        "reserved": ([task(1, 2) | {"reservation": "now"}], {"team": "booked", "timeLimit": "7d"}, running),
        "before-window": ([task() | {"reservation": "later"}], {"team": "booked"}, {"reason": "Reserved"}),
        "succeeded": ([task(duration="1s")], {}, {"phase": "Succeeded"}),
        "failed": ([task(duration="0s", exit_code=3)], {"maxRetries": 1}, {"phase": "Failed"}),
        "backoff": ([unready], {"waitForPodsReady": impatient}, {"reason": "PodsReadyTimeout"}),
        "deactivated": (
            [unready],
            {"waitForPodsReady": impatient | {"backoffLimitCount": 0}},
            {"phase": "Deactivated"},
        ),
        "suspended": ([task()], {"suspend": True}, {"phase": "Suspended"}),
        "in-quota": (
            [task(), task(name="setup", gpus=0, duration="0s")],
            {"timeLimit": "30d", "user": "ann"},
            running,
        ),
        "unready": ([unready], {"waitForPodsReady": {"timeout": "1d"}}, {"phase": "Admitted"}),
        "elastic": ([task(3, minimum=1)], {"framework": "PyTorch"}, running | {"saying": "2 replicas above"}),
        "borrowed": ([task(1, 2, "k80")], {"team": "guest"}, running | {"entitlement": "Borrowed"}),
        "exact": ([task(2)], {"team": "lab", "user": "ann"}, running),
        "fraction": ([task(2) | {"gpuFraction": 0.3}], {"team": "notebooks"}, running),
        "memory": ([task() | {"gpuMemory": "6Gi"}], {"team": "notebooks"}, running),
        "claimed": ([task(1, 4, "v100")], GUARANTEED, {"reason": "WaitingForVictims"}),
        "invalid": ([task(flavor="none")], {}, {"reason": "InvalidSpec"}),
    }
    for name, (tasks, spec, _) in jobs.items():
        stage.submit(name, *tasks, **spec)
    for name, (_, _, outcome) in jobs.items():
        stage.until(name, **outcome)
    stage.cluster.create(gated_pod("member-0", gang="pair", size=2))
    for body in (batch_job("batch"), gated_pod("member-1", gang="pair", size=2)):
        stage.cluster.create(body)
    stage.until(join(stage.cluster, gated_pod("single")), phase="Running")

    def adopted():
        stand_ins = [job for job in stage.cluster.list("GpuJob") if "adopted" in job["spec"]]
        return [job.get("status", {}).get("phase") for job in stand_ins] == ["Running"] * 3

    stage.cluster.wait(adopted)
    stage.submit("waiting", task(2, 4, "k80"), **GUARANTEED)
    stage.until("waiting", reason="WaitingForQuota")
    stage.cluster.wait(lambda: stage.status("in-quota")["scheduler"].get("succeeded"))
    stage.until("exact", saying="idle since")
    stage.cluster.wait(lambda: stage.reports("VirtualCluster", "lab", inQuota=2).get("idle"))


def stored(cluster, kind):
    found = cluster.list(kind) if kind != "Namespace" else [cluster.get(kind, "default")]
    for obj in found:
        obj["metadata"].pop("managedFields", None)
    return found


def record(scratch):
    """The files' texts, by name."""
    ledger = scratch / "ledger.sqlite"
    quiet = [{"metric": {"UUID": f"GPU-{n}"}, "value": [0, "0"]} for n in range(2)]
    reply = json.dumps({"status": "success", "data": {"resultType": "vector", "result": quiet}})
    with Sandbox(scratch / "sandbox", audit=True) as sandbox, serving(lambda: (200, reply)) as port:
        cluster, operator = Cluster(sandbox), Operator(sandbox)
        operator.use("--database-url", f"sqlite:///{ledger}", "--prometheus-url", f"http://127.0.0.1:{port}")
        stage = Stage(cluster, operator)
        set_up(stage)
        play(stage)
        operator.stop()
        kinds = (*(kind.name for kind in KINDS), "Namespace", "Node", "Pod", "Job")
        objects, now = {kind: stored(cluster, kind) for kind in kinds}, time.time()
    with closing(sqlite3.connect(ledger)) as database:
        dump = "\n".join(database.iterdump())
        (until,) = database.execute("SELECT recorded_until FROM ledger_progress").fetchone()
    period = {"until": str(until)}
    expected = {
        "now": now,
        "records": {job["metadata"]["name"]: plain(read_record(job)) for job in objects["GpuJob"]},
        "period": period,
        "ledger": {
            q: answer(locate(f"sqlite:///{ledger}"), q, period)["rows"] for q in ("report", "history")
        },
    }
    lines = [json.dumps({"kind": kind} | obj) for kind, found in objects.items() for obj in found]
    return {
        "objects.jsonl": "\n".join(lines),
        "ledger.sql": dump,
        "expected.json": json.dumps(expected, indent=1),
    }


def main(arguments):
    if len(arguments) != 1 or arguments[0].startswith("-"):
        sys.exit(__doc__)
    if (directory := FIXTURES / arguments[0]).exists():
        sys.exit(f"{directory} exists; a recorded set is never replaced")
    with tempfile.TemporaryDirectory() as scratch:
        files = record(Path(scratch))
    for private in (scratch, socket.gethostname()):
        if any(re.search(rf"(?<![^\W_]){re.escape(private)}(?![^\W_])", text) for text in files.values()):
            sys.exit(f"the recording names {private}, which is particular to this machine")
    directory.mkdir(parents=True)
    for name, text in files.items():
        (directory / name).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
