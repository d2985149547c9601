"""The keeper's process and the leader's care of it, each with its own rights on the real control plane.

No kubelet here runs an image, so the process runs beside its simulated pod. tests/nodes has the real thing.
"""

import asyncio
import sys
from contextlib import contextmanager

import pytest
import yaml

from gpuyard.api.names import SYSTEM_NAMESPACE as SYSTEM
from gpuyard.kube import connect
from gpuyard.ledger.backlog import Backlog
from gpuyard.ledger.entries import Beat, Queued
from gpuyard.ledger.keeper import MOVED_ANNOTATION, NAME, POD, bequest, objects, wire
from gpuyard.ledger.keeper.client import Keeper
from gpuyard.ledger.keeper.steward import Steward
from gpuyard.ledger.location import LedgerError, locate
from gpuyard.ledger.store import Database, Refused
from gpuyard.ledger.terms import BadQuestion
from gpuyard.sandbox.processes import free_ports
from tests.install.shipped import MANIFESTS
from tests.ledger.books import Ledger, at, census, gpuyard, job, run, started, status, two_days
from tests.support.cluster import pod
from tests.support.rights import allowed

SERVICE = next(yaml.safe_load_all((MANIFESTS / "operator/ledger.yaml").read_text()))
OPERATOR = yaml.safe_load((MANIFESTS / "operator/deployment.yaml").read_text())["spec"]["template"]["spec"]
VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "disk"},
    "spec": {
        "capacity": {"storage": "1Ti"},
        "accessModes": ["ReadWriteOnce"],
        "nfs": {"server": "unused.invalid", "path": "/"},
        "claimRef": {"namespace": SYSTEM, "name": NAME},
    },
}


class Site:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        cluster.add_node("system", gpus=0)
        cluster.apply(SERVICE, namespace=SYSTEM)
        cluster.create(pod("leader") | {"spec": OPERATOR}, SYSTEM)

    def keeper(self, account="gpuyard", audience=NAME):
        token = self.folder / f"{account}-for-{audience}"
        token.write_text(
            self.cluster.kubectl("create", "token", "-n", SYSTEM, account, "--audience", audience)
        )
        return Keeper(self.address, token)

    def start_keeper(self):
        sandbox, keeper = self.cluster.sandbox, self.keeper()
        flags = ["--database-url", f"sqlite:///{self.folder}/kept", "--listen", self.address]
        flags += ["--kubeconfig", sandbox.service_account_kubeconfig(NAME)]
        sandbox.processes.start("keeper", [sys.executable, "-m", "gpuyard", "ledger", "keep", *flags])
        self.cluster.wait(lambda: not refusal(keeper.answer, "history", {}), timeout=60)
        return keeper

    @contextmanager
    def leader(self, url=None, **options):
        """Its backlog. As it stops, it leaves the rest to the next."""
        sandbox, keeper = self.cluster.sandbox, self.keeper()
        backlog, kube = (
            Backlog(Database(locate(url)) if url else keeper),
            connect(sandbox.operator_kubeconfig()),
        )
        steward = Steward(kube, backlog, keeper, lambda: True, pod="leader", **options)

        async def on_its_loop(step, *arguments):
            step(*arguments)
            await asyncio.sleep(0)

        sandbox.call(on_its_loop(steward.term_began, None, list))
        try:
            yield backlog
        finally:
            sandbox.call(on_its_loop(steward.term_ended))
            if left := backlog.close():
                assert sandbox.call(steward.bequeath(left)) == len(left)
            sandbox.call(kube.close())

    def find(self, kind, name=NAME):
        return self.cluster.find(kind, name, SYSTEM)


@pytest.fixture
def site(cluster, tmp_path):
    yield Site(cluster, tmp_path)
    if "keeper" in cluster.sandbox.processes:
        cluster.sandbox.processes.stop("keeper")


def refusal(act, *arguments):
    try:
        act(*arguments)
    except LedgerError as error:
        return str(error)
    return ""


def hours(store):
    return [row["gpu_hours"] for row in store.answer("report", {"by": "flavor"})["rows"]]


def test_it_answers_the_operator_alone_and_takes_a_batch_once(cluster, site, monkeypatch):
    keeper, batch = site.start_keeper(), list(enumerate(two_days(), 1))
    for stranger, code in ((site.keeper("default"), "403"), (site.keeper(audience="other"), "401")):
        assert code in refusal(stranger.write, "stranger", batch)
        assert code in refusal(stranger.answer, "history", {})
        assert code in refusal(stranger.download, site.folder / "copy")
    assert hours(keeper) == []

    assert keeper.write("first", batch[:5]) and keeper.write("first", batch) and keeper.write("first", batch)
    assert keeper.write("second", [(1, census(26))])
    assert not keeper.write("first", [(99, started(job("late"), run(25, "n1")))])
    assert hours(keeper) == [38]
    keeper.download(site.folder / "copy")
    assert not keeper.merge(site.folder / "copy")
    with pytest.raises(BadQuestion, match="limit must be"):
        keeper.answer("history", {"limit": "many"})

    # What it can't read is given up only if a newer keeper would do no better.
    monkeypatch.setattr(wire, "encode", lambda *_: b'{"writer": "w", "entries": [[1, "Future", {}]]}')
    with pytest.raises(Refused):
        keeper.write("second", [])
    monkeypatch.setattr(wire, "fingerprint", lambda: "newer")
    with pytest.raises(LedgerError, match="another version") as raised:
        keeper.write("second", [])
    assert not isinstance(raised.value, Refused)
    account = f"system:serviceaccount:{SYSTEM}:{NAME}"
    assert not allowed(cluster.sandbox, account, verb="get", resource="pods", namespace=SYSTEM)


def test_leaders_that_stop_while_the_keeper_is_away_lose_nothing_and_postgresql_gets_it_all(
    cluster, site, postgres
):
    cluster.apply(VOLUME)
    entries = two_days()
    for term in (entries[:-2], entries[-2:]):
        with site.leader() as backlog:
            for entry in term:
                backlog.add(entry)
            cluster.wait(lambda: backlog.trouble)
    keeper, going_on = (
        site.start_keeper(),
        status(job("paper", "b", "bob"), 27, entries[-2].jobs[0].record.runs[0]),
    )
    with site.leader() as backlog:
        backlog.add(census(27, going_on))
        cluster.wait(
            lambda: not site.find("ConfigMap", f"{NAME}-backlog") and site.find("Pod", POD), timeout=90
        )
    assert hours(keeper) == [40]
    history = keeper.answer("history", {})["rows"]
    assert len(history) == 9 and not any(row["estimated"] for row in history)

    url = postgres.new_database()
    with site.leader(url) as backlog:
        backlog.add(census(28, going_on))
        backlog.add(Beat(at(29)))
        cluster.wait(lambda: not (backlog or site.find("StatefulSet")), timeout=90)
    assert hours(backlog.store) == [44] and backlog.store.answer("history", {})["rows"] == history
    assert site.find("PersistentVolumeClaim")["metadata"]["annotations"][MOVED_ANNOTATION] == locate(url).name
    assert cluster.list("Event", SYSTEM, fields="reason=LedgerMoved")


def test_with_postgresql_there_is_no_volume_and_a_pods_own_old_file_is_taken_over(cluster, site, postgres):
    old = Ledger(f"sqlite:///{site.folder}/old")
    old.hear(*two_days())
    old.engine.dispose()
    with site.leader(postgres.new_database(), former_file=old.location.path) as backlog:
        backlog.add(census(27))
        cluster.wait(lambda: not backlog)
    assert hours(backlog.store) == [38]
    assert not site.find("PersistentVolumeClaim") and not site.find("StatefulSet")


def test_with_no_storage_class_jobs_run_and_everything_says_so(cluster, site, operator, yard):
    operator.use("--ledger-keeper", "--pod-name", "leader")
    yard.set_up()
    yard.run("unhindered")
    words = "nothing can store the ledger"
    assert (
        words
        in cluster.wait(lambda: cluster.list("Event", SYSTEM, fields="reason=LedgerNotStored"))[0]["message"]
    )
    assert words in operator.entries(level="warning")[0]["cause"]
    assert "\ngpuyard_ledger_failing 1.0" in operator.get("/metrics")[1]
    assert words in gpuyard("history", "--operator-url", f"127.0.0.1:{operator.port}").stderr

    assert not site.find("StatefulSet")

    assert operator.stop() == 0
    left = cluster.sandbox.call(bequest.read(cluster.sandbox.kube))
    assert any(getattr(one.entry, "decisions", ()) for one in left)
    operator.use("--ledger-keeper", "--pod-name", "leader", "--ledger-storage-class", "disks")
    cluster.wait(lambda: site.find("PersistentVolumeClaim")["spec"].get("storageClassName") == "disks")
    operator.kill()


def test_a_backlog_too_large_to_pass_on_keeps_its_oldest_part(cluster, monkeypatch):
    monkeypatch.setattr(bequest, "_MOST_BYTES", 3000)
    entries = [Queued("first", number, Beat(number * 1.001)) for number in range(1, 2000)]
    fitted = cluster.sandbox.call(bequest.leave(cluster.sandbox.kube, entries))
    assert 0 < fitted < len(entries)
    assert cluster.sandbox.call(bequest.read(cluster.sandbox.kube)) == entries[:fitted]


def test_its_volume_gets_the_group_that_openshift_assigned_or_else_the_images():
    def group(**assigned):
        admitted = {"spec": OPERATOR | {"securityContext": OPERATOR["securityContext"] | assigned}}
        made = objects.stateful_set(admitted, {"metadata": {"uid": "u"}})
        return made["spec"]["template"]["spec"]["securityContext"]["fsGroup"]

    assert (group(), group(fsGroup=1000680000)) == (65532, 1000680000)
