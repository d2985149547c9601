"""`gpuyard doctor` reaches a leader in a real pod, which runs as a user that the cluster chose."""

import json

from gpuyard.api.names import SYSTEM_NAMESPACE
from tests.nodes import ledger


def results(cluster, **options):
    said = cluster.gpuyard("doctor", "-o", "json", **options)
    rows, _ = json.JSONDecoder().raw_decode(said)
    return {row["check"]: f"{row['result']}: {row['finding']}" for row in rows}


def test_it_passes_an_install_with_openshifts_ids_and_sees_its_ledger_break(cluster, yard):
    assigned = {"runAsUser": 1000680000, "fsGroup": 1000680000}
    patch = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "gpuyard", "namespace": SYSTEM_NAMESPACE},
        "spec": {"template": {"spec": {"securityContext": assigned}}},
    }
    cluster.install(replicas=1, patches=[{"patch": json.dumps(patch)}])
    yard.set_up()
    ledger.keeper(cluster)
    found = cluster.wait(lambda: results(cluster))
    assert all(line.startswith("ok: ") for line in found.values()), found

    cluster.install(replicas=1, env={"XDG_STATE_HOME": "/read-only", "GPUYARD_LEDGER_KEEPER": "false"})

    def only_the_ledger_is_broken():
        found = results(cluster, fails=True)
        assert found["leader"].startswith("ok: "), found
        return found["ledger"].startswith("broken: there is no ledger at /read-only/")

    cluster.wait(only_the_ledger_is_broken, timeout=60)
